"""A request under way."""

import asyncio
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .errors import Error
from .outcomes import Outcome

if TYPE_CHECKING:
    from ._inbox import Inbox

T_co = TypeVar("T_co", bound=Outcome, covariant=True)


class Ticket(Generic[T_co]):
    """A request that has begun. Await it, or block on `result`.

    If nothing has asked for its end by then, that comes as `events.Done` or `events.Failed`.
    A timeout or a cancellation ends only the wait, and the request goes on.
    """

    def __init__(self, inbox: "Inbox", number: int, world: object = None) -> None:
        self._inbox, self._number = inbox, number
        # A world leaves once nothing refers to it.
        self._world = world
        self._end: T_co | Error | None = None

    def done(self) -> bool:
        """Whether it has ended, so that `result` does not block."""
        return self._inbox.settle(self)

    def result(self, timeout: float | None = None) -> T_co:
        """Blocks until it has ended, and gives its outcome or raises its error.

        For a simulated peer this runs the simulation, and `timeout` is in simulated seconds.
        """
        if self._end is None:
            self._inbox.block(self._number, self.done, timeout)
        if self._end is None:
            raise TimeoutError(f"the request has not ended within {timeout} s")
        if isinstance(self._end, Error):
            raise self._end
        return self._end

    def __await__(self) -> Generator[Any, None, T_co]:
        try:
            yield from self._inbox.until(self._number, self.done).__await__()
        except asyncio.CancelledError:
            self._inbox.put_back(self)
            raise
        return self.result()

    def __repr__(self) -> str:
        return f"<Ticket {self._number}: {'open' if self._end is None else repr(self._end)}>"
