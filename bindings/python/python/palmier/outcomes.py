"""What comes of a request that has ended well.

A result is `provisional` if this peer is cut off from others, who may yet overrule it.
The native module fills the fields in the order given here.
"""

from dataclasses import dataclass
from typing import Any

from ._arguments import Entity, Id
from ._records import Object, Seen, ZoneMember


class Outcome:
    """The base of all outcomes."""

    __slots__ = ()


@dataclass(slots=True)
class Subscribed(Outcome):
    """Whatever is published to the group from now on reaches this peer."""


@dataclass(slots=True)
class InZone(Outcome):
    """The entity is listed in its zone."""


@dataclass(slots=True)
class ZoneMembers(Outcome):
    """A zone's members have answered."""

    members: list[ZoneMember]


@dataclass(slots=True)
class Routed(Outcome):
    """The message has reached the owner of its key."""

    owner: Id
    hops: int


@dataclass(slots=True)
class Traced(Outcome):
    """A trace has passed these peers, from this one to the owner of its key."""

    path: list[Id]


@dataclass(slots=True)
class Read(Outcome):
    """An object was read. One that was never written is at version 0."""

    value: bytes | None
    version: int
    provisional: bool
    author: Id | None


@dataclass(slots=True)
class Written(Outcome):
    """The write is confirmed. A provisional one may yet end in `events.Conflict`."""

    version: int
    provisional: bool


@dataclass(slots=True)
class Committed(Outcome):
    """All writes of a transaction are confirmed."""

    versions: list[int]
    provisional: bool


@dataclass(slots=True)
class Listed(Outcome):
    """One page of a group's objects, in the order of their names."""

    objects: list[Object]
    more: bool
    provisional: bool


@dataclass(slots=True)
class Spawned(Outcome):
    """The world has the entity of a key, or has had it."""

    entity: Entity
    new: bool
    """Whether this request has spawned it, so that it is this peer's to move."""
    provisional: bool


@dataclass(slots=True)
class Found(Outcome):
    """A search by name has ended."""

    seen: Seen | None


@dataclass(slots=True)
class HandedOver(Outcome):
    """The other peer owns the entity."""


@dataclass(slots=True)
class Granted(Outcome):
    """This peer owns the entity that it has requested."""


@dataclass(slots=True)
class Answered(Outcome):
    """A question is answered."""

    data: Any
    provisional: bool


@dataclass(slots=True)
class Shared(Outcome):
    """Other peers can fetch the file by this hash."""

    hash: str
    size: int


@dataclass(slots=True)
class Fetched(Outcome):
    """A file is whole and checked, and this peer shares it."""

    hash: str
    data: bytes | None
    """`None` if it was fetched to a path."""


@dataclass(slots=True)
class Other(Outcome):
    """An outcome that this package has no class for."""

    description: str
