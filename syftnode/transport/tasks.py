"""Tasks that run beside a connection."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class BackgroundTasks(set[asyncio.Task[None]]):
    """Holds each task until it ends, since the event loop keeps only a weak reference to it."""

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self.discard)

    def cancel(self) -> None:
        for task in self:
            task.cancel()
