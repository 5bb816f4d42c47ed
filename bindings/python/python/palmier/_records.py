"""What a `World` reports. The native module fills the fields in the order given here."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ._arguments import Entity, Id, Shape
from ._native import Asking


@dataclass(slots=True)
class Unreadable:
    """Stands for another peer's data that is no MessagePack, or that Python cannot hold."""

    data: bytes
    reason: str


@dataclass(slots=True)
class PlacedObject:
    """The object behind something that is seen."""

    group: str
    name: str
    version: int


@dataclass(slots=True)
class Seen:
    """An entity as an observer sees it at one moment."""

    entity: Entity
    owner: Id
    name: str
    protocol: str
    position: tuple[float, float, float]
    state: Any
    """`None` while it is coarse."""
    coarse: bool
    """Whether only its rough position is known."""
    velocity: tuple[float, float, float]
    orientation: tuple[float, float, float, float] | None
    values: list[float]
    size: float
    attributes: int
    layer: int
    parent: Entity | None
    object: PlacedObject | None


@dataclass(slots=True)
class Crowd:
    """Many entities that are too far away or too small to be seen one by one."""

    count: int
    centre: tuple[float, float, float]


@dataclass(slots=True)
class Object:
    """A named value in a group."""

    name: str
    value: bytes | None
    """`None` once it is deleted."""
    version: int
    provisional: bool
    author: Id | None
    owned: bool


@dataclass(slots=True)
class Request:
    """Something to `World.answer` or `World.refuse`."""

    question: str
    data: Any
    sender: Id
    entity: Entity | None
    """The entity that is asked, unless it is the peer itself."""
    _asking: Asking = field(repr=False, compare=False)


@dataclass(slots=True)
class Occurrence:
    """An event that was raised. Its times are on the shared clock."""

    topic: str
    data: Any
    sender: Id
    time: float
    deadline: float | None
    zones: list[str]
    area: list[Shape]
    layer: int


@dataclass(slots=True)
class ZoneMember:
    """An entity in a zone."""

    zone: str
    name: str | None
    owner: Id
    entity: Entity


@dataclass(slots=True)
class Invitation:
    """What takes a friend into a world. Its text holds the secret, so `repr` leaves that out."""

    text: str = field(repr=False)
    is_public: bool
    """Whether it names an address on the Internet. If not, it serves only on this LAN."""

    def __str__(self) -> str:
        return self.text


@dataclass(slots=True)
class PortMapping:
    """What has come of asking the router for a port."""

    state: Literal["off", "asking", "forwarded", "failed"]
    address: str | None
    reason: str | None


@dataclass(slots=True)
class Link:
    """A link to another peer."""

    peer: Id
    relayed: bool
    round_trip: float | None
    bytes_in: int
    bytes_out: int
    loss: float | None


@dataclass(slots=True)
class Tree:
    """A peer's place in a group's tree."""

    member: bool
    root: Id | None
    parent: Id | None
    children: list[Id]


@dataclass(slots=True)
class Status:
    """A peer's state at one moment."""

    joined: bool
    online: bool
    provisional: bool
    guest: bool
    """Whether it plays through members of the ring, its `hosts`."""
    reachable: bool | None
    hosts: list[Id]
    guests: int
    relayed_links: int
    lan_peers: list[Id]
    leaf_set: list[Id]
    groups: int
    connections: int
    uplink: int | None
    """The bytes a second that it can send, once it has met a limit."""


@dataclass(slots=True)
class Counters:
    """What a peer has counted since it started."""

    packets: int
    """Packets received that carry a message."""
    messages: int
    """Messages received, of all kinds."""
    upkeep_messages: int
    """Those of them that keep up links, the ring and trees."""
    updates: int
    """The game's messages to groups, received to deliver or to pass on."""
    member_updates: int
    """Those of them for a group that this peer is in."""
    event_deliveries: int
    """Events that have come for this peer's listeners."""
    event_messages: int
    """Messages received that carry or manage events."""
    event_bytes: int
    wire_packets: int
    """IP packets received, with acknowledgements, pings and handshakes."""
    bytes_out: int
    """Bytes of the IP packets sent."""
    dropped: int
    """Messages given up at a limit."""
    replaced: int
    """Messages not sent because a newer one took their slot."""
    malformed: int
    forged: int
    shunned: int
    """Peers cut off for a minute, because they sent too much."""
    dropped_unread: int
    """Events dropped because the program did not read them in time."""
