"""Conditions on an event's data. They travel towards those who raise it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn


@dataclass(frozen=True, slots=True)
class Condition:
    """Which events a listener wants. A `Field` makes one, and `&`, `|` and `~` combine them."""

    operator: str
    left: object
    right: object = None

    def __and__(self, other: Condition) -> Condition:
        return Condition("&", self, other)

    def __or__(self, other: Condition) -> Condition:
        return Condition("|", self, other)

    def __invert__(self) -> Condition:
        return Condition("~", self)

    def __bool__(self) -> NoReturn:
        raise TypeError("combine conditions with &, | and ~, and put each comparison in brackets")


@dataclass(frozen=True, slots=True, eq=False)
class Field:
    """A part of an event's data, to compare as in `Field("force") >= 2.5`.

    Dots lead into dicts and lists, as in `"hit.at.0"`, and `""` is the whole of a plain value.
    """

    path: str

    def among(self, values: Iterable[float | str]) -> Condition:
        """It is one of these values."""
        return Condition("in", self.path, tuple(values))

    def __eq__(self, value: float | str) -> Condition:  # type: ignore[override]
        return self.among([value])

    def __ne__(self, value: float | str) -> Condition:  # type: ignore[override]
        return ~self.among([value])

    def __lt__(self, value: float | str) -> Condition:
        return Condition("<", self.path, value)

    def __le__(self, value: float | str) -> Condition:
        return Condition("<=", self.path, value)

    def __gt__(self, value: float | str) -> Condition:
        return Condition(">", self.path, value)

    def __ge__(self, value: float | str) -> Condition:
        return Condition(">=", self.path, value)
