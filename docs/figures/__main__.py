"""Measures the tables of docs/performance.md, and writes them into the page."""

import argparse
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import home
import real
import simulated
from lab import ROOT, Lab

PAGE = ROOT / "docs/performance.md"
# These share the machine, and the longest start first. The rest need it idle, and run one by one afterwards.
SHARING = {table.__name__: table for table in [real.soak, *simulated.TABLES, *home.TABLES]}
ALONE = {table.__name__: table for table in real.TABLES}
TABLES = SHARING | ALONE
WRITING = threading.Lock()


def measure(name: str, lab: Lab) -> bool:
    """Rewrites one table. If that fails, the other tables are still measured."""
    try:
        table = TABLES[name](lab)
    except (OSError, RuntimeError, LookupError) as error:
        print(f"{name} is left as it was: {error!r}", file=sys.stderr)
        return False
    with WRITING:
        place = re.compile(f"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        page, found = place.subn(lambda it: it[1] + table + it[2], PAGE.read_text("utf-8"))
        PAGE.write_text(page, "utf-8")
    print(f"{name} is written" if found else f"{name} has no place in the page", file=sys.stderr)
    return bool(found)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 docs/figures", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"only these of: {', '.join(TABLES)}")
    parser.add_argument("--seed", type=int, default=41)
    data = "the folder with planetlab-rtt.txt and fortnite-players.csv"
    parser.add_argument("--data", type=Path, default=Path.cwd(), help=data)
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table {min(unknown)!r}; there are {', '.join(TABLES)}")
    chosen = arguments.tables or list(TABLES)

    # After Ctrl-C a run reports what it has so far, which must not be kept as a measurement.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    lab = Lab(arguments.seed, arguments.data)
    with ThreadPoolExecutor(len(SHARING)) as pool:
        written = list(pool.map(lambda it: measure(it, lab), [it for it in chosen if it in SHARING]))
    written += [measure(it, lab) for it in chosen if it in ALONE]
    return 0 if all(written) else 1


sys.exit(main())
