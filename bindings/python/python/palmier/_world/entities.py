"""The calls about entities."""

from collections.abc import Sequence

from .. import outcomes
from .._arguments import Entity, Id, Interest, Layer, Position, Protocol
from .._records import Crowd, Seen
from .._ticket import Ticket
from .base import Base


class Entities(Base):
    def spawn(
        self,
        protocol: str | Protocol,
        name: str,
        state: object = None,
        *,
        at: Position,
        sees: float | Interest | None = None,
        size: float = 0,
        attributes: int = 0,
        speed: float | None = None,
        layer: Layer = "",
        persistent: bool = False,
        migrating: bool = False,
    ) -> Entity:
        """Makes an entity of this peer's, whose `name` is unique on this peer.

        With `sees`, a radius or an `Interest`, it is an observer. `attributes` are bits that an
        `Interest` can ask for, and `speed` is its usual top speed. A `persistent` entity passes to
        another peer when this one goes. A `migrating` one also moves by itself to a near player.
        """
        traits = (sees, size, attributes, speed, layer, persistent, migrating)
        return Entity(self._peer.spawn(None, protocol, name, state, at, *traits))

    def spawn_once(
        self,
        key: str,
        protocol: str | Protocol,
        name: str,
        state: object = None,
        *,
        at: Position,
        sees: float | Interest | None = None,
        size: float = 0,
        attributes: int = 0,
        speed: float | None = None,
        layer: Layer = "",
        migrating: bool = False,
    ) -> Ticket[outcomes.Spawned]:
        """Spawns a persistent entity, unless the world has ever had one under `key`."""
        traits = (sees, size, attributes, speed, layer, True, migrating)
        return self._begin(self._peer.spawn, key, protocol, name, state, at, *traits)

    def watch(self, sees: float | Interest, *, at: Position) -> Entity:
        """Makes an observer that nobody sees. It needs `add_protocol` to get states."""
        return self._peer.watch(sees, at)

    def despawn(self, entity: Entity) -> None:
        """Removes one of this peer's entities or observers."""
        self._peer.despawn(entity)

    def move_to(self, entity: Entity, position: Position) -> None:
        """Says where an entity is now. Call it every frame: it sends only what is not predicted."""
        self._peer.move_to(entity, position)

    def teleport(self, entity: Entity, position: Position) -> None:
        """Moves an entity at once, so that observers do not see it glide."""
        self._peer.teleport(entity, position)

    def enter_layer(self, entity: Entity, layer: Layer, position: Position) -> None:
        """Teleports an entity into a layer, with all that is attached to it."""
        self._peer.enter_layer(entity, layer, position)

    def turn_to(self, entity: Entity, orientation: Sequence[float]) -> None:
        """Says how an entity is turned now, as a quaternion `(x, y, z, w)`."""
        self._peer.turn_to(entity, orientation)

    def attach(self, entity: Entity, parent: Entity, offset: Position = (0, 0, 0)) -> None:
        """Fixes one of this peer's entities to a parent that is in view or its own."""
        self._peer.attach(entity, parent, offset)

    def detach(self, entity: Entity) -> None:
        """Undoes `attach`, and leaves the entity where it is."""
        self._peer.detach(entity)

    def set_state(self, entity: Entity, state: object) -> None:
        """Replaces an entity's whole state."""
        self._peer.set_state(entity, state)

    def set_values(self, entity: Entity, values: Sequence[float]) -> None:
        """Sets up to 64 numbers that are predicted and smoothed like the position."""
        self._peer.set_values(entity, values)

    def set_size(self, entity: Entity, size: float) -> None:
        """Changes an entity's radius. It is noticed from that much further away."""
        self._peer.set_size(entity, size)

    def set_attributes(self, entity: Entity, attributes: int) -> None:
        """Changes the bits that an `Interest` can ask for."""
        self._peer.set_attributes(entity, attributes)

    def set_interest(self, entity: Entity, sees: float | Interest | None) -> None:
        """Changes what an entity sees."""
        self._peer.set_interest(entity, sees)

    def set_priority(self, entity: Entity, priority: float) -> None:
        """Has an entity in view followed as closely as one that is `priority` times nearer."""
        self._peer.set_priority(entity, priority)

    def add_protocol(self, protocol: str | Protocol) -> None:
        """Takes such entities in detail, as spawning one does. All others are seen coarsely."""
        self._peer.add_protocol(protocol)

    def remove_protocol(self, name: str) -> None:
        """Undoes `add_protocol`."""
        self._peer.remove_protocol(name)

    def visible(self, observer: Entity) -> list[Seen]:
        """What one of this peer's observers sees, each entity where it should be drawn now."""
        return self._peer.visible(observer)

    def crowds(self, observer: Entity) -> list[Crowd]:
        """The crowds that an observer sees as a whole."""
        return self._peer.crowds(observer)

    def own(self, entity: Entity) -> Seen | None:
        """One of this peer's own entities."""
        return self._peer.own(entity)

    def owned(self) -> list[Seen]:
        """All of this peer's own entities, with those that it has adopted."""
        return self._peer.owned()

    def drawn_at(self, entity: Entity, time: float) -> Seen | None:
        """Where `visible` had an entity at a time of the shared `clock` within the last second."""
        return self._peer.drawn_at(entity, time)

    def find(self, name: str) -> Ticket[outcomes.Found]:
        """Looks for an entity with this name, anywhere in the world."""
        return self._begin(self._peer.find, name)

    def hand_over(self, entity: Entity, to: Id) -> Ticket[outcomes.HandedOver]:
        """Gives an entity to another peer, which gets `events.Adopted`."""
        return self._begin(self._peer.hand_over, entity, to)

    def request(self, entity: Entity) -> Ticket[outcomes.Granted]:
        """Asks for an entity. A migrating one comes, and for any other its owner decides."""
        return self._begin(self._peer.request, entity)

    def lock(self, entity: Entity) -> Ticket[outcomes.Granted]:
        """Requests an entity unless it is this peer's, and keeps it from all others."""
        return self._begin(self._peer.lock, entity)

    def unlock(self, entity: Entity) -> None:
        """Undoes `lock`."""
        self._peer.unlock(entity)
