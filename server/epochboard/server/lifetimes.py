"""How the shell's tasks begin and end. Each belongs to a task group, and none outlives the block that opened it.

A cancelled scope cancels every `await` inside it, not only the first. So clean-up that awaits needs a shield.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """The end of the block waits for its tasks. The first error is raised as itself."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except BaseExceptionGroup as errors:
        first: BaseException = errors
    else:
        return
    while isinstance(first, BaseExceptionGroup):
        first = first.exceptions[0]
    raise first


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """A `task_group` whose tasks are cancelled when the block ends."""
    async with task_group() as tasks:
        yield tasks
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def in_own_task(manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Keeps `manager`'s task groups apart from a user's code.

    A group must be left in the task that entered it, which a test's fixture may not do. And a user's cancelled
    scope must not turn an orderly stop into a forced one: only `Task.cancel` during the stop does that.
    """
    entered: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    leave = asyncio.Event()

    async def stay() -> T:
        async with manager as value:
            entered.set_result(value)
            await leave.wait()
        return value

    task = asyncio.create_task(stay(), name="epochboard server")
    try:
        await asyncio.wait([entered, task], return_when=asyncio.FIRST_COMPLETED)
        yield (entered if entered.done() else task).result()
    finally:
        leave.set()
        if not entered.done():
            task.cancel()
        with anyio.CancelScope(shield=True):
            await task
