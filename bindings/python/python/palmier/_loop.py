"""An event loop in simulated time."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Loop(asyncio.SelectorEventLoop):
    """Where another loop would sleep, this one calls `advance` with the longest time to pass."""

    def __init__(self, now: Callable[[], float], advance: Callable[[float], object]) -> None:
        self._now = now
        super().__init__(_Selector(advance))
        # Timers run early by this much, which would otherwise depend on the machine.
        self._clock_resolution = 0.5e-6

    def time(self) -> float:
        return self._now()

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        """Does what `asyncio.run` does, which takes no other loop before Python 3.12."""
        # `all_tasks` is a set, and equal runs must cancel tasks in the same order.
        tasks: dict[asyncio.Task[Any], None] = {}

        def create(loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
            task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
            tasks[task] = None
            task.add_done_callback(tasks.pop)
            return task

        self.set_task_factory(create)
        try:
            return self.run_until_complete(main)
        finally:
            try:
                if cancelled := [task for task in tasks if task.cancel()]:
                    self.run_until_complete(asyncio.wait(cancelled))
                self.run_until_complete(self.shutdown_asyncgens())
            finally:
                self.close()


class _Selector(selectors.SelectSelector):
    def __init__(self, advance: Callable[[float], object]) -> None:
        super().__init__()
        self._advance = advance

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(0)
        if not ready and (timeout is None or timeout > 0):
            self._advance(1.0 if timeout is None else timeout)
        return ready
