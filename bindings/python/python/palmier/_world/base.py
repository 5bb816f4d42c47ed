"""What all parts of a `World` share."""

from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from .. import _native
from .._inbox import Inbox
from .._ticket import Ticket

P = ParamSpec("P")
T = TypeVar("T")


class Base:
    _peer: _native.Peer
    _inbox: Inbox

    def _begin(self, call: Callable[P, int], *arguments: P.args, **_: P.kwargs) -> Ticket[Any]:
        return self._inbox.begin(self, call, *arguments)


def several(items: T | Iterable[T]) -> list[T]:
    """Lets an argument be one item or many."""
    if isinstance(items, Iterable) and not isinstance(items, str | bytes):
        return list(items)
    return [items]
