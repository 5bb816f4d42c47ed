"""Writes a trace of short visits: 400 walkers who each cross a 15 m square in about 16 s.

Usage: visits.py [SEED] > visits.csv, and then
simmud sim --scenario trace --trace visits.csv --radius 3 --duration 10m
"""

import math
import random
import sys
from collections.abc import Iterator

WALKERS = 400
SIDE = 15.0
# In seconds: the mean time between two arrivals, the mean visit, and the time between two rows.
ARRIVAL = 1.0
VISIT = 16.0
ROW = 0.4


def cross(chance: random.Random, start: float) -> Iterator[tuple[float, float, float]]:
    """The times and places of one walk, on a slight curve from one side to the opposite one."""
    rows = round(chance.uniform(0.75, 1.25) * VISIT / ROW)
    entrance, way_out = chance.uniform(1, SIDE - 1), chance.uniform(1, SIDE - 1)
    curve, side = chance.uniform(-1, 1), chance.randrange(4)
    for row in range(rows + 1):
        share = row / rows
        along = SIDE * (1 - share if side % 2 else share)
        across = entrance + (way_out - entrance) * share + curve * math.sin(math.pi * share)
        x, y = (along, across) if side < 2 else (across, along)
        yield start + row * ROW, x, y


def main(seed: str = "1") -> None:
    chance, start = random.Random(seed), 0.0
    print("time,id,x,y")
    for walker in range(WALKERS):
        for time, x, y in cross(chance, start):
            print(f"{time:.2f},{walker},{x:.2f},{y:.2f}")
        start += chance.expovariate(1 / ARRIVAL)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
