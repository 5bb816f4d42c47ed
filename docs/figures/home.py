"""The tables of simulated play on links with a capacity."""

from cells import code, delivered, figure, none, share, table
from lab import Lab
from simulated import caption

TOWN = "--scenario town --duration 20s"
BATTLE = "--peers 8 --shots 10 --monsters 200 --link 1mbit --loss 0.02"


def town(lab: Lab) -> str:
    def row(arguments: str, seen: float, kbit: float) -> list[str]:
        run = lab.sim(f"{TOWN} {arguments}")
        return [
            code(arguments),
            share(run["interest.seen"], seen),
            figure(100 * run["view.near_missing"], 2, "%", most=0.1),
            figure(run["view.near_lag_ms.p50"], 0, " ms", most=200),
            figure(run["view.near_off_path.p99"], 2, " m", most=0.3),
            figure(run["view.near_error.p99"], 2, " m", most=2),
            figure(run["view.state_ms.p99"], 0, " ms", most=400 if "--loss" in arguments else 300),
            figure(run["view.error.max"], 1, " m", most=10),
            figure(run["uplink_kbit_s.mean"], 0, most=kbit),
        ]

    rows = [
        row("--link 1mbit", 99.5, 400),
        row("--link home --guests 70%", 99.5, 500),
        row("--peers 1000 --size 190 --link 1mbit", 99, 500),
        row(BATTLE, 0, 400),
    ]
    heading = "Arguments | Seen | Near: missing | Near: lag, median | Near: off the path, p99 | Near: off the present place, p99 | Near: delay of state, p99 | Largest error of any | kbit/s sent"
    battle = lab.sim(f"{TOWN} {BATTLE}")
    first = figure(battle["view.first_seen_ms.p50"], 0, " ms", most=100)
    never = figure(100 * battle["view.never_seen"], 2, "%", most=0.5)
    shots = f"In the last row a shot is seen after {first} at the median, and {never} are never seen."
    adopted = f"Monsters that are taken from their living owner: {none(battle['view.wrongly_adopted'])}."
    return f"{table(caption(lab, TOWN), heading, rows)}{shots}\n{adopted}\n\n"


def uplinks(lab: Lab) -> str:
    def row(arguments: str, least: float, slower: float = float("inf"), busiest: float = float("inf")) -> list[str]:
        run = lab.sim(f"--duration 20s {arguments}")
        latency, mean = run["latency_ms.mean"], run["uplink_kbit_s.mean"]
        return [
            code(arguments),
            delivered(run, least),
            figure(latency, 1, " ms"),
            figure(latency / run["direct_latency_ms.mean"], 2, most=slower),
            figure(run["objects.acknowledged"], 0, least=1),
            f"{figure(mean, 0)}; {figure(run['uplink_kbit_s.max'], 0, most=busiest * mean)}",
        ]

    rows = [
        row("--link home", 99.9, slower=1.1),
        row("--link home --churn 84s", 99.5),
        row("--peers 200 --regions 1 --link 5mbit", 99, busiest=3),
    ]
    heading = "Arguments | Delivered | Mean latency | Relative to a direct link | Writes confirmed | kbit/s sent, mean; at the busiest peer"
    return table(caption(lab, "--duration 20s"), heading, rows)


def visits(lab: Lab) -> str:
    trace = lab.folder / f"visits-{lab.seed}.csv"
    trace.write_text(lab.output(f"python3 simmud/examples/visits.py {lab.seed}"))
    run = lab.sim(f"--scenario trace --trace {trace} --radius 3 --duration 10m")
    seen, ghosts = share(run["interest.seen"], 95), figure(run["interest.ghosts"], 3, most=0.05)
    source = code(f"simmud/examples/visits.py {lab.seed}")
    return f"In the trace of {source}, played with `--radius 3`, {seen} are seen, and a view has {ghosts} ghosts.\n\n"


TABLES = [town, uplinks, visits]
