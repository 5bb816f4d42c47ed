"""Whole worlds in one thread, on a simulated network. Equal seeds and calls give equal runs.

Each peer is an ordinary `World`. Time passes only while the script waits: in `Simulation.run`,
`run_until` and `run_async`, and in `Ticket.result`, `World.wait` and `World.close`.
"""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

from . import _native
from ._arguments import Profile, Settings, as_text
from ._loop import Loop
from ._world import World
from .errors import InvalidError

__all__ = ["Folder", "Nat", "Simulation"]

T = TypeVar("T")
Nat: TypeAlias = Literal["punchable", "strict"]
"""A router. Two punchable ones can be punched through, and a strict one needs a relay."""


@dataclass(frozen=True, slots=True)
class Folder:
    """A data folder in memory, from which `Simulation.restart` resumes a peer."""

    quota: int | None = None
    keep_all: bool = False


class Simulation:
    """A simulated network and its clock. All times are in seconds."""

    def __init__(
        self,
        seed: int = 0,
        *,
        delay: float | None = None,
        round_trips: str | PathLike[str] | Iterable[Iterable[float]] | None = None,
        skew: bool = False,
        profile: Profile = "fast",
        settings: Settings | None = None,
    ) -> None:
        """Makes an empty network, in which each pair of peers is 3 to 100 ms apart.

        Args:
            delay: The same one-way delay for every pair instead.
            round_trips: A square table of round trips in milliseconds instead, as rows or as the
                path of a text file. Peers are put on its rows at random.
            skew: Gives each peer a clock that is up to an hour off, and drifts.
            profile: The profile of all peers.
            settings: Changes to that, by name.
        """
        self._simulator = _native.Simulator(seed, delay, _table(round_trips), skew)
        self._profile, self._settings = profile, dict(settings or {})
        self._loop: Loop | None = None
        self._peers: list[_Peer] = []
        # Dropping a world is an input to the simulator, and must not be left to the collector.
        self._replaced: list[World] = []

    @property
    def worlds(self) -> list[World]:
        """Each peer's latest `World`, in the order of their first starts. Stopped ones stay."""
        return [peer.world for peer in self._peers]

    def now(self) -> float:
        """The true simulated time."""
        return self._simulator.now() / 1e6

    def start(
        self,
        bootstrap: Iterable[World] | None = None,
        *,
        settings: Settings | None = None,
        folder: Folder | None = None,
        nat: Nat | None = None,
        link: int | None = None,
        lan: int | None = None,
    ) -> World:
        """Starts a new peer.

        Args:
            bootstrap: The peers to join through, by default the oldest that runs. Without any it
                founds a world.
            settings: Changes to the simulation's settings, for this peer.
            link: Its uplink, as in `set_link`.
            lan: The number of its LAN, where it looks for others.
        """
        own = {**self._settings, **(settings or {})}
        number, peer = self._simulator.start(
            as_text(self._profile, own),
            self._entrances(bootstrap),
            None if folder is None else (folder.quota, folder.keep_all),
            lan,
            nat,
            link,
        )
        self._peers.append(_Peer(self, number, peer, own))
        return self._peers[number].world

    def restart(
        self,
        world: World,
        bootstrap: Iterable[World] | None = None,
        *,
        settings: Settings | None = None,
    ) -> World:
        """Starts a peer again with its id, folder and settings. It crashes first if it runs."""
        number = self._number(world)
        old = self._peers[number]
        own = {**old.settings, **(settings or {})}
        entrances = self._entrances(bootstrap, old)
        peer = self._simulator.restart(number, as_text(self._profile, own), entrances)
        self._peers[number] = _Peer(self, number, peer, own)
        self._replaced.append(old.world)
        old.world._inbox.look()
        return self._peers[number].world

    def run(self, seconds: float) -> None:
        """Lets this much time pass."""
        end = self._after(seconds)
        while self._step(end):
            pass

    def run_until(
        self, condition: Callable[[], T | None], *, timeout: float = 60, every: float = 0.01
    ) -> T:
        """Runs until `condition` gives something true, and returns that. Raises `TimeoutError`."""
        end = self._after(timeout)
        while not (result := condition()):
            if self._simulator.now() >= end:
                raise TimeoutError(f"the condition has not held within {timeout} simulated seconds")
            self.run(max(min(every, end / 1e6 - self.now()), 1e-6))
        return result

    def run_async(self, main: Coroutine[Any, Any, T]) -> T:
        """Like `asyncio.run`, but `asyncio.sleep`, timeouts and requests take simulated time."""
        outer = self._loop
        self._loop = Loop(self.now, lambda seconds: self._step(self._after(max(seconds, 1e-6))))
        try:
            return self._loop.run(main)
        finally:
            self._loop = outer

    def crash(self, world: World) -> None:
        """Stops a peer without a word to anyone."""
        number = self._number(world)
        self._simulator.crash(number)
        self._peers[number].world._inbox.look()

    def pause(self, world: World, seconds: float) -> None:
        """Freezes a peer's process. It meets what it has missed when it wakes."""
        self._simulator.pause(self._number(world), seconds)

    def relocate(self, world: World) -> None:
        """Gives a peer a new address, which breaks all its connections without a word."""
        self._simulator.relocate(self._number(world))

    def set_nat(self, world: World, nat: Nat | None) -> None:
        """Puts a peer behind a router, or takes that away. Its open connections go on."""
        self._simulator.set_nat(self._number(world), nat)

    def set_link(self, world: World, bytes_per_second: int | None) -> None:
        """Gives a peer such an uplink and a downlink of ten times that, or lifts the limit."""
        self._simulator.set_link(self._number(world), bytes_per_second)

    def set_faults(self, *, loss: float = 0, duplication: float = 0, reordering: float = 0) -> None:
        """Has such shares of packets lost and doubled, and each late by up to `reordering`."""
        self._simulator.set_faults(loss, duplication, reordering)

    def partition(self, side: Iterable[World]) -> None:
        """Cuts these peers off from all others, until `heal`."""
        self._simulator.partition([self._number(world) for world in side])

    def cut(self, sender: World, receiver: World) -> None:
        """Drops every packet in one direction, until `heal`."""
        self._simulator.cut(self._number(sender), self._number(receiver))

    def heal(self) -> None:
        """Ends all partitions and cuts."""
        self._simulator.heal()

    def delay(self, sender: World, receiver: World) -> float:
        """The one-way delay between two peers."""
        return self._simulator.delay(self._number(sender), self._number(receiver))

    def folder_bytes(self, world: World) -> int:
        """The bytes of keys and values in a peer's folder."""
        return self._simulator.folder_bytes(self._number(world))

    def set_disk_failing(self, world: World, failing: bool) -> None:
        """Has every save to a peer's folder fail, as on a full disk, or work again."""
        self._simulator.set_disk_failing(self._number(world), failing)

    def corrupt(self, world: World) -> None:
        """Makes a peer a rogue, which drops what it should pass on and alters what it holds."""
        self._simulator.corrupt(self._peers[self._number(world)].world._peer)

    def dropped_by_rogues(self) -> int:
        """How many messages the rogues have not passed on."""
        return self._simulator.dropped_by_rogues()

    def _after(self, seconds: float) -> int:
        if not 0 <= seconds < math.inf:
            raise InvalidError(f"a time must be finite and not negative, not {seconds}")
        return self._simulator.now() + round(seconds * 1e6)

    def _step(self, end: int) -> bool:
        """Runs until a time, or returns true as soon as a peer that is waited for has news."""
        if not (numbers := self._simulator.run(end)):
            return False
        for number in numbers:
            self._peers[number].world._inbox.look()
        # A look can give a peer an idle turn. To take that for news would stop the clock.
        self._simulator.run(self._simulator.now())
        return True

    def _number(self, world: World) -> int:
        peer = world._inbox.driver if isinstance(world, World) else None
        if not isinstance(peer, _Peer) or peer.simulation is not self:
            raise InvalidError(f"{world!r} is no world of this simulation")
        return peer.number

    def _entrances(self, bootstrap: Iterable[World] | None, own: _Peer | None = None) -> list[int]:
        if bootstrap is not None:
            return [self._number(world) for world in bootstrap]
        running = (it for it in self._peers if it is not own and not it.world._peer.has_stopped())
        return next(([it.number] for it in running), [])


class _Peer:
    """One run of a simulated peer, and the driver of its world."""

    threaded = False

    def __init__(
        self, simulation: Simulation, number: int, peer: _native.Peer, settings: Settings
    ) -> None:
        self.simulation, self.number, self.settings = simulation, number, settings
        self.world = World.__new__(World)
        self.world._adopt(peer, self)

    def now(self) -> float:
        return self.simulation.now()

    def sleep(self, seconds: float, woken: threading.Event) -> None:
        end = self.simulation._after(min(seconds, 60))
        while not woken.is_set() and self.simulation._step(end):
            pass

    def loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.get_running_loop()
        if loop is not self.simulation._loop:
            raise RuntimeError("a simulated world can be awaited only in `Simulation.run_async`")
        return loop

    def watch(self, watched: bool) -> None:
        if self.simulation._peers[self.number] is self:
            self.simulation._simulator.watch(self.number, watched)


def _table(round_trips: str | PathLike[str] | Iterable[Iterable[float]] | None) -> str | None:
    if round_trips is None:
        return None
    if isinstance(round_trips, str | PathLike):
        data = Path(round_trips).read_bytes()
        # Spreadsheets on Windows save "Unicode text" as UTF-16.
        wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        return data.decode("utf-16" if wide else "utf-8", errors="replace")
    return "\n".join(" ".join(str(float(cell)) for cell in row) for row in round_trips)
