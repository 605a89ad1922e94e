"""Blocking work for the event loop, which a cancellation cannot stop halfway."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import Any, TypeVar

_T = TypeVar("_T")


async def to_the_end(work: Awaitable[Any]) -> Any:
    """For work on a thread, which a cancellation cannot stop: its files must stay until it has ended."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        task.exception()
        raise


@contextlib.asynccontextmanager
async def entered(manager: contextlib.AbstractContextManager[_T]) -> AsyncIterator[_T]:
    """Enters and leaves a context manager on a thread."""
    stack = contextlib.ExitStack()
    try:
        yield await to_the_end(asyncio.to_thread(stack.enter_context, manager))
    except BaseException as error:
        await to_the_end(asyncio.to_thread(stack.__exit__, type(error), error, error.__traceback__))
        raise
    await to_the_end(asyncio.to_thread(stack.close))
