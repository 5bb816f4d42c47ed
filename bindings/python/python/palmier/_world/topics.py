"""The calls that raise events and listen to them."""

from collections.abc import Iterable

from .. import outcomes
from .._arguments import Entity, Layer, Listener, Shape
from .._conditions import Condition
from .._ticket import Ticket
from .base import Base, several


class Topics(Base):
    def raise_event(
        self,
        topic: str,
        data: object = None,
        *,
        by: Entity | None = None,
        zone: str | Iterable[str] = (),
        area: Shape | Iterable[Shape] = (),
        everywhere: bool = False,
        layer: Layer | None = None,
        deadline: float | None = None,
    ) -> None:
        """Raises an event for whoever listens. This peer must have joined.

        It needs a scope: the zones of the entity that it is raised `by`, a `zone`, an `area` or
        `everywhere`. With a `deadline` it is dropped after that many seconds.
        """
        self._peer.raise_event(
            topic, data, by, several(zone), several(area), everywhere, layer, deadline
        )

    def listen(self, entity: Entity, topic: str, *, when: Condition | None = None) -> Listener:
        """Gets `events.Heard` for what is raised in an entity's zones or meets its interest."""
        return self._peer.listen(entity, topic, when)

    def unlisten(self, listener: Listener) -> None:
        """Ends a listener."""
        self._peer.unlisten(listener)

    def join_zone(self, entity: Entity, zone: str) -> Ticket[outcomes.InZone]:
        """Puts an entity in one more zone. `"castle/cellar"` is within `"castle"`."""
        return self._begin(self._peer.join_zone, entity, zone)

    def change_zone(self, entity: Entity, old: str, new: str) -> Ticket[outcomes.InZone]:
        """Moves an entity from one zone to another. It misses nothing of those around both."""
        return self._begin(self._peer.change_zone, entity, old, new)

    def leave_zone(self, entity: Entity, zone: str) -> None:
        """Takes an entity out of a zone."""
        self._peer.leave_zone(entity, zone)

    def zones(self, entity: Entity) -> list[str]:
        """The zones that one of this peer's entities has joined."""
        return self._peer.zones(entity)

    def zone_members(self, zone: str) -> Ticket[outcomes.ZoneMembers]:
        """Lists the entities in a zone and in those within it."""
        return self._begin(self._peer.zone_members, zone)
