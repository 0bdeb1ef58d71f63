"""A node as one turn. Its writes to the store are kept only if it returns, and only if what it read still stands."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from langgraph.errors import ParentCommand

from epochboard.client.errors import InvalidInput
from epochboard.client.langgraph.boards import AnyBoard, inner
from epochboard.client.sync.bridge import Back, block, hop
from epochboard.client.turn import Turn
from epochboard.client.values import check_count

Node = TypeVar("Node", bound=Callable[..., Any])


def transactional(board: AnyBoard, attempts: int = 5) -> Callable[[Node], Node]:
    """Makes a node, sync or async, one turn. On a conflict it takes its place in line, and runs again."""
    own = inner(board)
    check_count(attempts, "attempts", 1)

    async def run(node: Callable[[], Any], back: Back) -> Any:
        async def attempt(_: Turn) -> Any:
            try:
                return await back(node), None
            except ParentCommand as handover:
                # Not a failure and not a pause: the node is over, and will not run again.
                return None, handover

        ended: tuple[Any, ParentCommand | None] = await own.run(attempt, attempts)
        result, handover = ended
        if handover is not None:
            raise handover
        return result

    def decorate(node: Node) -> Node:
        forms = (node, type(node).__call__)
        if not callable(node) or any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in forms):
            raise InvalidInput("transactional decorates a function that returns its update, and not a generator.")

        def blocking(*args: Any, **options: Any) -> Any:
            return block(own._link.loop, functools.partial(run, lambda: node(*args, **options)))

        async def awaiting(*args: Any, **options: Any) -> Any:
            return await hop(own._link.loop, functools.partial(run, lambda: node(*args, **options)))

        wrapper = awaiting if any(map(inspect.iscoroutinefunction, forms)) else blocking
        return cast(Node, functools.wraps(node)(wrapper))

    return decorate
