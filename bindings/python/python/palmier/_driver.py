"""How time passes for a program that waits for its peer."""

import asyncio
import sys
import threading
import time
from typing import Protocol

# Ctrl-C does not end a wait for a lock on Windows.
_LONGEST_SLEEP = 0.1 if sys.platform == "win32" else 86_400.0


class Driver(Protocol):
    """The network or a simulation."""

    threaded: bool
    """Whether the peer runs by itself, and rings its bell."""

    def now(self) -> float:
        """Monotonic seconds."""

    def sleep(self, seconds: float, woken: threading.Event) -> None:
        """Lets the peer run for at most this long, or until the event is set."""

    def loop(self) -> asyncio.AbstractEventLoop:
        """The running loop, in which the peer must be able to make progress."""

    def watch(self, watched: bool) -> None:
        """Notes whether anything waits for the peer."""


class Network:
    """Real time."""

    threaded = True

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, woken: threading.Event) -> None:
        woken.wait(min(seconds, _LONGEST_SLEEP))

    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    def watch(self, watched: bool) -> None:
        """The bell rings only for what is waited for."""
