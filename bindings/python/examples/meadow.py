import math
import sys
import time

from palmier import World, events

with World("meadow", bootstrap=sys.argv[1:]) as world:  # without an address, it founds the world
    me = world.spawn("player", "Ada", "hello", at=(0, 0), sees=200)
    while True:
        world.move_to(me, (10 * math.sin(world.now()), 0))
        while event := world.poll():
            match event:
                case events.Entered(seen):
                    print(f"{seen.name!r} says {seen.state!r}", flush=True)
                case events.Waiting(reason) | events.Refused(reason):
                    print(repr(reason), file=sys.stderr)
        for player in world.visible(me):
            x, y, _ = player.position
            print(f"{player.name!r} is at {x:.1f}, {y:.1f}", flush=True)
        time.sleep(0.1)
