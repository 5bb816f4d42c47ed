"""One peer's events and outcomes, and those who wait for them."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from . import _native, events
from ._driver import Driver
from ._ticket import Ticket
from .errors import Error, InvalidError
from .outcomes import Outcome

Key: TypeAlias = int | None
"""What is waited for: a ticket's number, or with `None` the next event."""


class Inbox:
    """It never refers to its `World`, which can so leave when the program drops it."""

    def __init__(self, peer: _native.Peer, driver: Driver) -> None:
        self.peer, self.driver = peer, driver
        self.released = False
        self._stopped = False
        self.lock = threading.RLock()
        self._tickets: WeakValueDictionary[int, Ticket[Any]] = WeakValueDictionary()
        self._waiters: dict[Key, list[Callable[[], None]]] = {}
        # Events that the peer has given up and the program has yet to get.
        self._held: deque[events.Event] = deque()
        if driver.threaded:
            threading.Thread(target=self._relay, name="palmier-bell", daemon=True).start()

    @property
    def ended(self) -> bool:
        """Whether the last event has been taken."""
        return (self._stopped or self.released) and not self._held

    def begin(self, world: object, call: Callable[..., int], *arguments: object) -> Ticket[Any]:
        """Makes a request. No other thread can take its end before it has a ticket."""
        with self.lock:
            number = call(*arguments)
            ticket = self._tickets[number] = Ticket(self, number, world)
            return ticket

    def poll(self) -> events.Event | None:
        with self.lock:
            return self._held.popleft() if self._held else self._take()

    def settle(self, ticket: Ticket[Any]) -> bool:
        """Takes a request's end from the peer, if it has one."""
        with self.lock:
            if ticket._end is None:
                ticket._end = self.peer.outcome(ticket._number, self._rings(ticket._number))
            return ticket._end is not None

    def put_back(self, ticket: Ticket[Any]) -> None:
        """Makes an event of an end that was taken for a task that is cancelled."""
        if ticket._end is not None:
            self._held.append(_ending(ticket, ticket._end))
            self._wake(None)

    def block(self, key: Key, check: Callable[[], bool], timeout: float | None) -> None:
        """Blocks until `check` holds, which is asked whenever there is news of `key`."""
        if timeout is not None and math.isnan(timeout):
            raise InvalidError("a timeout must be a number")
        deadline = math.inf if timeout is None else self.driver.now() + timeout
        woken = threading.Event()
        with self._waiting(key, woken.set):
            # No clock is finer than a microsecond.
            while not check() and (left := deadline - self.driver.now()) > 0.5e-6:
                self.driver.sleep(left, woken)
                woken.clear()

    async def until(self, key: Key, check: Callable[[], bool]) -> None:
        """The same as `block`, for a task."""
        loop, woken = self.driver.loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop may have been closed with the task in it.
                loop.call_soon_threadsafe(woken.set)

        with self._waiting(key, wake if self.driver.threaded else woken.set):
            while not check():
                await woken.wait()
                woken.clear()

    def look(self) -> None:
        """Wakes those who have news, for a peer that rings no bell."""
        for key in list(self._waiters):
            if key is None or self._tickets[key].done():
                self._wake(key)

    def drain(self) -> list[events.Event]:
        """Takes all that a stopped peer has left, to be read after the peer is gone."""
        with self.lock:
            for number in list(self._waiters):
                if number is not None:
                    self._tickets[number].done()
            self._held.extend(iter(self._take, None))
            self.released = True
            for key in list(self._waiters):
                self._wake(key)
            return list(self._held)

    def abandon(self) -> None:
        """For the child of a fork, which has neither the peer's thread nor a lock's holder."""
        self.lock, self.released = threading.RLock(), True
        self.peer.abandon()

    def _take(self) -> events.Event | None:
        event = None if self.released else self.peer.poll(self._rings(None))
        if isinstance(event, tuple):
            number, end = event
            ticket = self._tickets.get(number) or Ticket(self, number)
            ticket._end = end
            self._wake(number)
            return _ending(ticket, end)
        if isinstance(event, events.Stopped):
            self._stopped = True
            self._wake(None)
        return event

    def _rings(self, key: Key) -> bool:
        return self.driver.threaded and key in self._waiters

    @contextmanager
    def _waiting(self, key: Key, wake: Callable[[], None]) -> Iterator[None]:
        with self.lock:
            self._waiters.setdefault(key, []).append(wake)
            self.driver.watch(True)
        try:
            yield
        finally:
            with self.lock:
                self._waiters[key].remove(wake)
                if not self._waiters[key]:
                    del self._waiters[key]
                    if key is not None:
                        self.peer.forget(key)
                self.driver.watch(bool(self._waiters))

    def _wake(self, key: Key) -> None:
        for wake in tuple(self._waiters.get(key, ())):
            wake()

    def _relay(self) -> None:
        while keys := self.peer.bell.wait():
            for key in keys:
                self._wake(key)


def _ending(ticket: Ticket[Any], end: Outcome | Error) -> events.Event:
    return events.Failed(ticket, end) if isinstance(end, Error) else events.Done(ticket, end)
