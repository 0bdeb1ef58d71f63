"""A turn's reservations of keys, and its wait in their queue."""

import asyncio
import math
from functools import partial
from time import time_ns

from epochboard.client.errors import Busy, EpochboardError
from epochboard.client.turns.driver import Driver
from epochboard.client.turns.state import TurnState
from epochboard.schemas.commands import Granted, Intend
from epochboard.schemas.footprints import Claim
from epochboard.schemas.queries import AwaitGrant


async def reserve(
    driver: Driver,
    claim: Claim,
    likely: tuple[str, ...] = (),
    last: TurnState | None = None,
    deadline: float = math.inf,
) -> None:
    """`last` is the attempt that this one replaces."""
    state = driver.state
    replaces, taken_back = ("", 0) if last is None else (last.id, last.taken_back)
    intend = Intend(claim, likely, replaces, taken_back, turn=state.id, known=state.known, task=state.held)
    release = Intend(Claim(), turn=state.id, known=True, task=state.held)
    starts = not state.known and driver.workspace is None
    try:
        if (await driver.ask(intend, Granted)).granted or await await_grant(driver, deadline):
            if starts:
                state.began = time_ns()
            return
    except asyncio.CancelledError:
        driver.link.post(release)
        raise
    await driver.ask(release, Granted)
    raise Busy("Another turn still has those keys reserved. Wait longer, or try again later.")


async def await_turn(driver: Driver, first: bool) -> None:
    """Waits out the queue that a read was put in. `first`: the turn has done nothing else yet."""
    state = driver.state
    try:
        await await_grant(driver, math.inf)
    except asyncio.CancelledError:
        driver.link.post(Intend(Claim(), turn=state.id, known=True, task=state.held))
        raise
    if first and driver.workspace is None:
        state.began = time_ns()


async def await_grant(driver: Driver, deadline: float) -> bool:
    try:
        answer = await driver.link.until(partial(AwaitGrant, driver.state.id), deadline, driver.priority)
    except EpochboardError as error:
        await driver.explain(error)
        raise
    if answer.reason and not answer.ready and deadline == math.inf:
        raise Busy(answer.reason)
    return answer.ready
