"""The tools that call the payment and booking service.

The service has no idempotency, so none is `idempotent`. Each call leaves its idempotency key with the service as a
reference, which is how its reconciler and its undo find it. Only a refusal becomes `DidNotHappen`.
"""

import time
from typing import NamedTuple

from epochboard.client import Context, DidNotHappen, Happened, NotFound, Tool, board_tool
from support.ledger import Kind, Request
from support.provider import Provider, Refused


class Tools(NamedTuple):
    """Each takes `order`, `item` and `cents`, and returns a receipt, which is also an alias of its effect."""

    payment: Tool
    flight: Tool
    hotel: Tool
    email: Tool
    """It has no undo."""


def tools_for(provider: Provider, *, timeout: float = 5, visible_within: float = 5, attempts: int = 5) -> Tools:
    def tool(kind: Kind) -> Tool:
        @board_tool(name=kind, timeout=timeout, visible_within=visible_within, attempts=attempts)
        async def make(ctx: Context, order: str, item: str = "", cents: int = 0) -> str:
            # The expiry makes `visible_within` true: however slow the service is, the call lands by then or never.
            # It counts from the deadline at the latest, since this process may have been paused on its way here.
            expires = min(time.time(), ctx.deadline.timestamp()) + visible_within
            request = Request(kind, order, ctx.idempotency_key, item, cents, expires=expires)
            try:
                line = await provider.make(request)
            except Refused as refusal:
                raise DidNotHappen(str(refusal)) from refusal
            ctx.alias(line.receipt)
            return line.receipt

        @make.reconcile
        async def find(ctx: Context) -> Happened | NotFound:
            # A refused search says nothing about the call, so it must not become DidNotHappen.
            line = await provider.find(Request(kind, ctx.args["order"], ctx.effect_key))
            if line is None:
                return NotFound()
            ctx.alias(line.receipt)
            return Happened(line.receipt)

        async def undo(ctx: Context) -> None:
            try:
                await provider.undo(Request(kind, ctx.args["order"], ctx.effect_key))
            except Refused as refusal:
                raise DidNotHappen(str(refusal)) from refusal

        if kind != "email":
            make.undo(undo)
        return make

    return Tools(tool("payment"), tool("flight"), tool("hotel"), tool("email"))
