"""The program's handle on its peer."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterable, Iterator
from os import PathLike

from .. import _leaving, _native
from .._arguments import Id, Payload, Profile, Settings, as_text
from .._driver import Driver, Network
from .._inbox import Inbox
from .._records import Invitation
from ..events import Event
from .base import several
from .entities import Entities
from .files import Files
from .insight import Insight
from .messages import Messages
from .objects import Objects
from .topics import Topics

# How many events a task takes before it lets the others run.
_BURST = 64


class World(Entities, Topics, Messages, Objects, Files, Insight):
    """One peer of a world. It runs by itself, and its calls do not wait for the network.

    It leaves gracefully at the end of `with` or `async with`, when nothing refers to it any more,
    and when the program ends.
    """

    id: Id
    """This peer's id."""
    name: str
    """The name of the world."""

    def __init__(
        self,
        name: str,
        *,
        bootstrap: str | Invitation | Iterable[str | Invitation] = (),
        listen: str | Iterable[str] = (),
        external: str | Iterable[str] = (),
        secret: Payload | None = None,
        identity: str | None = None,
        data_dir: str | PathLike[str] | None = None,
        quota: int | None = None,
        new_identity: bool = False,
        keep_all: bool = False,
        lan: bool = False,
        upnp: bool = False,
        relay_budget: int | None = None,
        version: int | None = None,
        plays_with: str | None = None,
        profile: Profile = "fast",
        settings: Settings | None = None,
    ) -> None:
        """Starts a peer, or raises `StartError`.

        Args:
            bootstrap: Addresses or invitations to join through. Without any it founds the world.
                An invitation also brings the world's name and secret.
            listen: Addresses to listen on. Without any, a founder takes port 4000 on all
                interfaces, and a joiner any free port.
            external: Addresses at which others can reach it, such as a forwarded port.
            secret: Keeps the world to the peers that have the same.
            identity: The key from an earlier `World.identity`.
            data_dir: A folder that keeps its identity, its port, known peers and objects.
            quota: The most bytes of objects in that folder.
            new_identity: Replaces the key in that folder, so that a copy is a player of its own.
            keep_all: Makes it an always-on host, whose folder keeps every group.
            lan: Finds the peers of its LAN without an address.
            upnp: Asks the router to forward its port.
            relay_budget: The most bytes a second that it relays for others.
            version: The game's version.
            plays_with: The versions that it plays with, as in `"2.."`, `"2..=4"` or `"any"`.
                A game that states its version plays only with that one by default.
            profile: The settings to start from. All peers must have the same.
            settings: Changes to those, by name.
        """
        versions = {"game-version": version, "plays-with": plays_with or version}
        stated = {key: value for key, value in versions.items() if value is not None}
        addresses: list[str | Invitation] = several(bootstrap)
        peer = _native.start(
            name=name,
            settings=as_text(profile, {**stated, **(settings or {})}),
            bootstrap=[str(address) for address in addresses],
            listen=several(listen),
            external=several(external),
            secret=secret,
            identity=identity,
            data_dir=data_dir,
            quota=quota,
            relay_budget=relay_budget,
            new_identity=new_identity,
            keep_all=keep_all,
            lan=lan,
            upnp=upnp,
        )
        self._adopt(peer, Network())
        _leaving.close_with(self, self._inbox)

    def _adopt(self, peer: _native.Peer, driver: Driver) -> None:
        self._peer, self._inbox = peer, Inbox(peer, driver)
        self.id, self.name = peer.id(), peer.name()

    def poll(self) -> Event | None:
        """Takes the next event, if there is one."""
        return self._inbox.poll()

    def wait(self, timeout: float | None = None) -> Event | None:
        """Blocks until the next event. Gives `None` after `timeout` seconds, or after the last."""
        taker = _Taker(self._inbox)
        self._inbox.block(None, taker.take, timeout)
        return taker.event

    def __iter__(self) -> Iterator[Event]:
        """Blocks for each event, until the peer has stopped."""
        return iter(self.wait, None)

    def __aiter__(self) -> AsyncIterator[Event]:
        """Awaits each event, until the peer has stopped. A cancellation loses none."""
        return _Stream(self)

    def leave(self) -> None:
        """Begins to leave gracefully, which ends in `events.Stopped`."""
        self._peer.leave()

    def halt(self) -> None:
        """Stops without a word to anyone, as a crash would."""
        self._peer.halt()

    def close(self) -> None:
        """Leaves, and blocks until the port and the data folder are free.

        That takes a few round trips, and 30 s at most. Ctrl-C makes it a `halt`. Unread events can
        still be polled afterwards.
        """
        _leaving.close(self._inbox)

    async def aclose(self) -> None:
        """The same as `close`, for a task. The peer goes on leaving if that is cancelled."""
        await _leaving.aclose(self._inbox)

    def __enter__(self) -> World:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> World:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<World {self.name!r} {self.id}>"


class _Taker:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self.event: Event | None = None

    def take(self) -> bool:
        """Whether there is no more to wait for."""
        self.event = self._inbox.poll()
        return self.event is not None or self._inbox.ended


class _Stream:
    """It is no generator, since a timeout around `anext` would end that."""

    def __init__(self, world: World) -> None:
        self._world, self._count = world, itertools.count(1)

    def __aiter__(self) -> _Stream:
        return self

    async def __anext__(self) -> Event:
        if next(self._count) % _BURST == 0:
            await asyncio.sleep(0)
        taker = _Taker(self._world._inbox)
        if not taker.take():
            await self._world._inbox.until(None, taker.take)
        if taker.event is None:
            raise StopAsyncIteration
        return taker.event
