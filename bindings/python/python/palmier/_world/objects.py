"""The calls about objects."""

from __future__ import annotations

import builtins
from typing import NamedTuple

from .. import outcomes
from .._arguments import Id, Layer, Payload, Position, Protocol
from .._records import Object
from .._ticket import Ticket
from .base import Base


class Objects(Base):
    def get(self, group: str, name: str) -> Ticket[outcomes.Read]:
        """Reads an object. Requests on one group take effect in the order made."""
        return self._begin(self._peer.get, group, name)

    def put(
        self, group: str, name: str, value: Payload, *, expect: int | None = None
    ) -> Ticket[outcomes.Written]:
        """Writes an object.

        With `expect` it is a claim, which fails with `StaleError` unless the object is at that
        version. A new object is at 0.
        """
        return self._begin(self._peer.put, group, name, value, expect)

    def delete(
        self, group: str, name: str, *, expect: int | None = None
    ) -> Ticket[outcomes.Written]:
        """Deletes an object, which raises its version like a write."""
        return self._begin(self._peer.delete, group, name, expect)

    def list(
        self, group: str, prefix: str = "", *, after: str | None = None
    ) -> Ticket[outcomes.Listed]:
        """Reads a page of the objects whose names begin with `prefix`, from `after` a name."""
        return self._begin(self._peer.list, group, prefix, after)

    def place(
        self,
        protocol: str | Protocol,
        group: str,
        name: str,
        state: object = None,
        *,
        at: Position,
        size: float = 0,
        attributes: int = 0,
        layer: Layer = "",
        expect: int | None = None,
        expires_in: float | None = None,
        owned: bool = False,
    ) -> Ticket[outcomes.Written]:
        """Writes an object with a position, so that it enters views like an entity."""
        traits = (size, attributes, layer, expect, expires_in, owned)
        return self._begin(self._peer.place, protocol, group, name, state, at, *traits)

    def transaction(self, group: str) -> Transaction:
        """Describes writes to one group that take effect together or not at all."""
        return Transaction(self, group)

    def objects(self, group: str) -> builtins.list[Object]:
        """This peer's own copy of a group's objects, which it holds as a member."""
        return self._peer.objects(group)

    def own_group(self) -> str:
        """The group that all can read, and that no other peer can write without a `grant`."""
        return self._peer.own_group()

    def grant(self, peer: Id) -> Ticket[outcomes.Written]:
        """Lets another peer write this player's own group."""
        return self._begin(self._peer.grant, peer)

    def revoke(self, peer: Id) -> Ticket[outcomes.Written]:
        """Takes a `grant` back."""
        return self._begin(self._peer.revoke, peer)

    def accept_provisional_claims(self, accept: bool = True) -> None:
        """Lets claims succeed while this peer is cut off. They may end in `events.Conflict`."""
        self._peer.accept_provisional_claims(accept)

    def promote(self) -> None:
        """Says that the missing peers are gone for good, so that results are final again."""
        self._peer.promote()


class _Write(NamedTuple):
    """Without a value or a placement it is a delete."""

    name: str
    value: Payload | None
    placement: tuple[str | Protocol, object, Layer, Position] | None
    expect: int | None
    expires_in: float | None = None
    owned: bool = False


class Transaction:
    """Writes to one group. Nothing is read or sent until `commit`.

    An object that `expires_in` some seconds is deleted then, unless it is written again before.
    An `owned` one takes no other peer's writes.
    """

    def __init__(self, world: Base, group: str) -> None:
        self._world, self._group = world, group
        self._writes: list[_Write] = []

    def put(
        self,
        name: str,
        value: Payload,
        *,
        expect: int | None = None,
        expires_in: float | None = None,
        owned: bool = False,
    ) -> Transaction:
        """Adds a write like `World.put`."""
        if value is None:
            raise TypeError("expected bytes or str, not None")
        return self._add(_Write(name, value, None, expect, expires_in, owned))

    def place(
        self,
        protocol: str | Protocol,
        name: str,
        state: object = None,
        *,
        at: Position,
        layer: Layer = "",
        expect: int | None = None,
        expires_in: float | None = None,
        owned: bool = False,
    ) -> Transaction:
        """Adds a write like `World.place`."""
        placement = (protocol, state, layer, at)
        return self._add(_Write(name, None, placement, expect, expires_in, owned))

    def delete(self, name: str, *, expect: int | None = None) -> Transaction:
        """Adds a delete like `World.delete`."""
        return self._add(_Write(name, None, None, expect))

    def commit(self) -> Ticket[outcomes.Committed]:
        """Sends it. If any write expects a version, all of it is a claim."""
        return self._world._begin(self._world._peer.commit, self._group, self._writes)

    def _add(self, write: _Write) -> Transaction:
        self._writes.append(write)
        return self
