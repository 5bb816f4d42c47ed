"""What a program describes to the calls of a `World`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NewType, TypeAlias

Entity = NewType("Entity", int)
"""Names an entity, on every peer and through changes of owner."""
Listener = NewType("Listener", int)
Id: TypeAlias = str
"""A peer's id or a key on the ring, as 32 hex digits."""
Position: TypeAlias = Sequence[float]
"""Two or three coordinates in metres. A missing third is 0."""
Layer: TypeAlias = str | int
"""A space of its own, by its name or its number. The main one has the empty name."""
Payload: TypeAlias = bytes | bytearray | memoryview | str
"""Bytes. A `str` is sent as UTF-8, and arrives as `bytes`."""
Profile: TypeAlias = Literal["fast", "lean", "paper"]
Settings: TypeAlias = Mapping[str, str | float | None]
"""Settings by name, such as `{"upload": "1mbit", "leaf-set": 16}`."""


def as_text(profile: Profile, settings: Settings) -> tuple[str, list[tuple[str, str]]]:
    return profile, [(name, str(value)) for name, value in settings.items()]


@dataclass(frozen=True, slots=True)
class Latest:
    """Ordinary delivery, in which a newer message with this slot replaces one that still waits."""

    slot: int


Delivery: TypeAlias = Literal["reliable", "ordinary"] | Latest
"""A reliable message arrives once and in order, or its loss is reported. Others may be lost."""


@dataclass(frozen=True, slots=True)
class Interest:
    """What an observer wants to see."""

    reach: float | Position
    """The radius of a sphere, or how far a box reaches each way on each axis."""
    _: KW_ONLY
    smallest: float = 0
    """Only entities of at least this size."""
    having: int = 0
    """Only entities whose attributes have all of these bits."""
    lacking: int = 0
    """Only entities whose attributes have none of these bits."""
    nearest: int | None = None
    """At most this many entities."""
    coarse: bool = False
    """Only rough positions, without state, as a map needs them."""
    crowds_beyond: float | None = None
    """Beyond this distance a crowd shows as one `Crowd`."""


@dataclass(frozen=True, slots=True)
class Rate:
    """Tolerates an error of `distance` metres, and sends at most once in `interval` seconds."""

    distance: float
    interval: float
    angle: float = 0.05
    value: float = 0.01


@dataclass(frozen=True, slots=True)
class Protocol:
    """A kind of entity. Calls also take its name, which stands for the defaults."""

    name: str
    _: KW_ONLY
    prediction: Literal["hold", "linear", "fitted"] = "linear"
    """How observers guess where an entity is between two updates."""
    in_the_present: bool = False
    """Has observers draw where it is predicted to be now, and not where it was a moment ago."""
    rates: Sequence[Rate] | None = None
    """The rates that it offers, the finest first."""


@dataclass(frozen=True, slots=True)
class Point:
    """One place."""

    at: Position


@dataclass(frozen=True, slots=True)
class Segment:
    """The straight line between two ends."""

    start: Position
    end: Position


@dataclass(frozen=True, slots=True)
class Sphere:
    """All within a radius of a centre."""

    centre: Position
    radius: float


@dataclass(frozen=True, slots=True)
class Cuboid:
    """The box along the axes between two opposite corners."""

    corner: Position
    opposite: Position


Shape: TypeAlias = Point | Segment | Sphere | Cuboid
