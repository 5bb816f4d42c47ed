"""Measures the hops of a lookup against the number of peers. Pastry promises about log16(peers)."""

import argparse
import math
import random
import statistics

from palmier import Simulation

LOOKUPS = 500


def mean_hops(peers: int, seed: int) -> float:
    sim, draw = Simulation(seed, profile="paper"), random.Random(seed)
    for _ in range(peers):
        sim.start()
        sim.run(0.1)
    sim.run_until(lambda: all(world.status().joined for world in sim.worlds))
    sim.run(10)  # Routing tables fill.
    keys = [f"{draw.getrandbits(128):032x}" for _ in range(LOOKUPS)]
    return statistics.mean(draw.choice(sim.worlds).route(key, b"").result().hops for key in keys)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=int, nargs="*", default=[10, 30, 100, 300])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if min(arguments.peers) < 1:
        parser.error("a world has at least one peer")
    print("peers  hops  log16")
    for count in arguments.peers:
        print(f"{count:5}  {mean_hops(count, arguments.seed):4.2f}  {math.log(count, 16):5.2f}")
