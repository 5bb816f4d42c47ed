"""What a world tells the program. Each is a dataclass, to take apart with `match`.

The native module fills the fields in the order given here.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._arguments import Entity, Id, Listener
from ._records import Object, Occurrence, Request, Seen
from .errors import Error
from .outcomes import Outcome

if TYPE_CHECKING:
    from ._ticket import Ticket


class Event:
    """The base of all events."""

    __slots__ = ()


@dataclass(slots=True)
class Joined(Event):
    """This peer is in the world."""


@dataclass(slots=True)
class Waiting(Event):
    """A bootstrap address does not work yet. The peer keeps trying."""

    reason: str


@dataclass(slots=True)
class Offline(Event):
    """This peer has lost all others. It plays on, and keeps looking for them."""


@dataclass(slots=True)
class Online(Event):
    """It has found one again."""


@dataclass(slots=True)
class Refused(Event):
    """The world refuses this peer. `Stopped` follows."""

    reason: str


@dataclass(slots=True)
class Unsaved(Event):
    """This peer has left without handing everything over. `Stopped` follows."""

    writes: int
    """Its own writes that were not confirmed."""
    groups: int
    """The groups that no other peer and no data folder has taken from it."""
    last: bool
    """Whether the world has simply ended with it."""


@dataclass(slots=True)
class Stopped(Event):
    """This peer has stopped."""


@dataclass(slots=True)
class Done(Event):
    """A request that nobody waits for has ended well."""

    ticket: "Ticket[Any]"
    outcome: Outcome


@dataclass(slots=True)
class Failed(Event):
    """A request that nobody waits for has failed."""

    ticket: "Ticket[Any]"
    error: Error


@dataclass(slots=True)
class Entered(Event):
    """An entity has come into an observer's view."""

    seen: Seen
    observer: Entity


@dataclass(slots=True)
class Moved(Event):
    """There is news of an entity's motion. Ask `World.visible` where to draw it."""

    seen: Seen
    observer: Entity


@dataclass(slots=True)
class Changed(Event):
    """An entity's state, size or attributes have changed, or its state has become known."""

    seen: Seen
    observer: Entity


@dataclass(slots=True)
class Left(Event):
    """An entity is no longer in an observer's view."""

    seen: Seen
    observer: Entity


@dataclass(slots=True)
class Adopted(Event):
    """This peer owns an entity that was another's, and should move it from now on."""

    seen: Seen
    sender: Id | None
    """The peer that handed it over, unless its owner is gone."""


@dataclass(slots=True)
class Yielded(Event):
    """A persistent entity is no longer this peer's."""

    entity: Entity


@dataclass(slots=True)
class Detached(Event):
    """The parent of one of this peer's entities is gone."""

    entity: Entity


@dataclass(slots=True)
class SaveFailed(Event):
    """One of this peer's persistent entities cannot be saved. The peer keeps trying."""

    entity: Entity
    error: Error


@dataclass(slots=True)
class Heard(Event):
    """An event has come for one of this peer's listeners."""

    occurrence: Occurrence
    entity: Entity
    listener: Listener


@dataclass(slots=True)
class Unheard(Event):
    """An event that this peer has raised may not have reached its listeners."""

    occurrence: Occurrence


@dataclass(slots=True)
class Missed(Event):
    """This peer was out of touch, and may have missed events since about this shared time."""

    since: float


@dataclass(slots=True)
class Asked(Event):
    """This peer or one of its entities is asked something. Answer or refuse it."""

    request: Request


@dataclass(slots=True)
class Requested(Event):
    """A peer wants one of this peer's entities. Hand it over, or refuse the request."""

    entity: Entity
    request: Request


@dataclass(slots=True)
class Message(Event):
    """Another peer has published to a group that this one is in."""

    group: str
    data: bytes
    sender: Id
    hops: int
    """From the group's root, or from the sender if it did not pass the root."""


@dataclass(slots=True)
class Direct(Event):
    """A peer has sent this one a message."""

    data: bytes
    sender: Id


@dataclass(slots=True)
class Told(Event):
    """A message has come for one of this peer's entities."""

    entity: Entity
    data: bytes
    sender: Id


@dataclass(slots=True)
class Routed(Event):
    """A message has come for a key that this peer owns."""

    key: Id
    data: bytes
    sender: Id


@dataclass(slots=True)
class Undelivered(Event):
    """A reliable message is given up."""

    data: bytes
    to: Id
    entity: Entity | None
    group: str | None
    refused: bool
    """Whether it is certain that no game has got it."""


@dataclass(slots=True)
class Gap(Event):
    """Reliable messages of this sender's are missing at this point. Later ones still come."""

    group: str
    sender: Id


@dataclass(slots=True)
class Arrived(Event):
    """Another peer's avatar is in a region, or has changed."""

    group: str
    peer: Id
    avatar: bytes


@dataclass(slots=True)
class Departed(Event):
    """An avatar has left a region."""

    group: str
    peer: Id


@dataclass(slots=True)
class ObjectChanged(Event):
    """An object of a group that this peer is in has changed, or is new to this peer."""

    group: str
    object: Object


@dataclass(slots=True)
class Conflict(Event):
    """A confirmed write of this peer's has lost to one from the other side of a partition."""

    group: str
    object: Object
    """As the winner left it."""
    lost: bytes | None
    """The value that lost, or `None` for a delete."""
    truncated: bool
    """Whether `lost` is missing, because the merged group had no room for it."""


@dataclass(slots=True)
class Progress(Event):
    """More bytes of a file have been fetched."""

    hash: str
    done: int
    size: int


@dataclass(slots=True)
class Other(Event):
    """News of modules or continuous events, which this package has no calls for."""

    description: str
