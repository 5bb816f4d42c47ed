"""What a peer says about itself."""

from .._arguments import Id
from .._records import Counters, Invitation, Link, PortMapping, Status, Tree
from .base import Base


class Insight(Base):
    def now(self) -> float:
        """The seconds on this peer's own clock."""
        return self._peer.now()

    def clock(self) -> float:
        """The seconds on the clock that all peers share. It is 0 until this peer has joined."""
        return self._peer.clock()

    def identity(self) -> str | None:
        """This peer's secret key, to start as the same player again. A simulated one has none."""
        return self._peer.identity()

    def addresses(self) -> list[str]:
        """Where others can reach this peer. The first serves best to bootstrap from."""
        return self._peer.addresses()

    def invitation(self) -> Invitation | None:
        """What takes a friend into this world. Ask anew each time, since addresses change.

        There is none until this peer has joined and, with `upnp`, the router has answered.
        """
        return self._peer.invitation()

    def port_mapping(self) -> PortMapping:
        """What has come of `upnp`."""
        return self._peer.port_mapping()

    def status(self) -> Status:
        """This peer's state."""
        return self._peer.status()

    def counters(self) -> Counters:
        """What this peer has counted."""
        return self._peer.counters()

    def links(self) -> list[Link]:
        """This peer's open links."""
        return self._peer.links()

    def round_trip(self, peer: Id) -> float | None:
        """The seconds to a peer and back, while there is a link to it."""
        return self._peer.round_trip(peer)

    def group_key(self, group: str) -> Id:
        """A group's key. The ring member nearest to it is the root of a public group."""
        return self._peer.group_key(group)

    def tree(self, group: str) -> Tree | None:
        """This peer's place in a group's tree, if it has one."""
        return self._peer.tree(group)
