"""Figures as text, each checked against its target."""

import math
import sys
from collections.abc import Iterable, Sequence

from lab import Report


def figure(value: float, digits: int, unit: str = "", least: float = 0, most: float = math.inf) -> str:
    """A number as text. If it misses its target, that is said on stderr."""
    text = f"{value:,.{digits}f}{unit}"
    if not least <= value <= most:
        target = f"at least {least:,g}" if value < least else f"at most {round(most, 3):,g}"
        print(f"the figure {text} misses its target of {target}", file=sys.stderr)
    return text


def share(value: float, least: float = 0) -> str:
    """A percentage, rounded down so that 100% means that nothing is missing."""
    percent = math.floor(value * 100_000) / 1000
    return figure(percent, 0 if percent == 100 else 3 if percent > 99.9 else 2, "%", least)


def none(count: float) -> str:
    return figure(count, 0, most=0)


def delivered(run: Report, least: float = 99.9) -> str:
    text = share(run["delivery.delivered"] / run["delivery.expected"], least)
    return f"{text}; {none(run['delivery.duplicates'])} duplicates" if run["delivery.duplicates"] else text


def code(arguments: str) -> str:
    return f"`{arguments}`" if arguments else "None"


def table(caption: str, heading: str, rows: Iterable[Sequence[str]]) -> str:
    """A cell in `heading` ends at each bar."""
    columns = heading.split(" | ")
    lines = [f"| {' | '.join(row)} |" for row in [columns, *rows]]
    lines.insert(1, "|---" * len(columns) + "|")
    return "\n".join([caption, "", *lines, ""]) + "\n"
