"""The Python player of the test across languages: `player.py ADDRESS [FOLDER]`."""

import sys

from palmier import Entity, Error, Seen, Ticket, World, errors, events, outcomes

LANGUAGE = "python"


def say(line: str) -> None:
    print(line if line.isprintable() else repr(line), flush=True)


def play(world: World) -> None:
    world.spawn("player", LANGUAGE, {"language": LANGUAGE, "health": 100}, at=(1, 2), sees=100)
    world.subscribe("table")
    known: set[Entity] = set()
    claims: dict[Ticket[outcomes.Written], str] = {}
    for event in world:
        match event:
            case events.Done(outcome=outcomes.Subscribed()):
                say("ready")
            case events.Entered(seen) | events.Changed(seen) if seen.entity not in known:
                match seen:
                    case Seen(state={"language": language, "health": health}) if (
                        seen.owner != world.id
                    ):
                        known.add(seen.entity)
                        say(f"sees {seen.name} {language} {health}")
            case events.Message("table", b"end"):
                return
            case events.Message("table", data):
                name = data.decode()
                claims[world.put("loot", name, LANGUAGE, expect=0)] = name
            case events.Done(ticket):
                say(f"won {claims.pop(ticket)}")
            case events.Failed(ticket, errors.StaleError()):
                say(f"lost {claims.pop(ticket)}")
            case events.Failed(error=error):
                raise error
            case events.Refused(reason):
                sys.exit(f"refused: {reason!r}")
    sys.exit("the peer has stopped")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit("usage: player.py ADDRESS [FOLDER]")
    folder = sys.argv[2] if len(sys.argv) == 3 else None
    try:
        with World("together", bootstrap=sys.argv[1], data_dir=folder) as world:
            play(world)
    except Error as error:
        sys.exit(str(error))
