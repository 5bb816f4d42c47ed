"""Ending a peer gracefully, whichever way the program ends."""

import asyncio
import logging
import os
import threading
import weakref

from . import events
from ._inbox import Inbox

# Nothing rings when a peer stops. Reading its events would, but would also tell it that the game
# has seen its conflicts, which then would not come again after a restart.
_PAUSE = 0.01
_PATIENCE = 30.0

_log = logging.getLogger("palmier")
_running: weakref.WeakSet[Inbox] = weakref.WeakSet()


def close_with(world: object, inbox: Inbox) -> None:
    """Has a real peer leave when its world is dropped, or the interpreter ends."""
    _running.add(inbox)
    weakref.finalize(world, close, inbox)


def close(inbox: Inbox) -> None:
    deadline = _begin(inbox)
    try:
        while _is_leaving(inbox, deadline):
            inbox.driver.sleep(_PAUSE, threading.Event())
    finally:
        _end(inbox)
        _release(inbox)


async def aclose(inbox: Inbox) -> None:
    inbox.driver.loop()
    deadline = _begin(inbox)
    while _is_leaving(inbox, deadline):  # noqa: ASYNC110
        await asyncio.sleep(_PAUSE)
    _end(inbox)
    if inbox.driver.threaded:
        await asyncio.to_thread(_release, inbox)


def _begin(inbox: Inbox) -> float:
    with inbox.lock:
        if not inbox.released:
            inbox.peer.leave()
    return inbox.driver.now() + _PATIENCE


def _is_leaving(inbox: Inbox, deadline: float) -> bool:
    with inbox.lock:
        return not inbox.released and not inbox.peer.has_stopped() and inbox.driver.now() < deadline


def _end(inbox: Inbox) -> None:
    with inbox.lock:
        if inbox.released:
            return
        inbox.peer.halt()
        unread = inbox.drain()
    for event in unread:
        match event:
            case events.Unsaved(writes=0, last=True):
                pass
            case events.Unsaved() | events.Refused():
                _log.warning("the world was closed with this event unread: %r", event)


def _release(inbox: Inbox) -> None:
    # A simulated peer holds no port and no folder, and its counters are still of use.
    if inbox.driver.threaded:
        inbox.peer.release()


def _abandon_all() -> None:
    for inbox in _running:
        inbox.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_all)
