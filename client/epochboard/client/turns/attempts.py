"""`run`: attempts at one turn until it commits.

Only the attempt's own conflicts are retried. Each new attempt first reserves the footprint of the last, so that
contenders take turns instead of generating against each other. The first reserves by its function's habits.
A quick turn that only reads what changed tries once more without a reservation, if it would have to queue for one.
"""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import TypeVar

from epochboard.client import tracing
from epochboard.client.context import current_turn
from epochboard.client.errors import Busy, Conflict, InvalidInput, TurnExpired, blamed_on
from epochboard.client.turns import commit, intents
from epochboard.client.turns.forgetting import check_attempts
from epochboard.client.turns.habits import Habits
from epochboard.client.turns.state import TurnState
from epochboard.client.turns.turn import Turn, driver_of, end_span, state_of
from epochboard.client.values import check_count
from epochboard.schemas.commands import Abort
from epochboard.schemas.footprints import Claim

T = TypeVar("T")
TurnFunction = Callable[[Turn], Awaitable[T]] | Callable[[Turn], T]

QUICK_SECONDS = 0.05
"""An attempt that took no longer has called no model, and costs less to repeat than a wait in a queue."""
SPARE_ATTEMPTS = 3
"""It skips the queue only with so many left, so that it can still reserve twice."""


async def call(fn: TurnFunction[T], turn: Turn) -> T:
    result = fn(turn)
    return await result if inspect.isawaitable(result) else result


async def run(
    new_turn: Callable[[], Turn], fn: TurnFunction[T], attempts: int, interrupt: bool, learn: bool = False
) -> T:
    check_count(attempts, "attempts", 1)
    if not callable(fn):
        raise InvalidInput(f"run takes a function of the turn; got {type(fn).__name__}.")
    outer = current_turn.get()
    habits = Habits(fn) if learn else None
    last: Turn | None = None
    conflict: Conflict | None = None
    handed: tuple[str, ...] = ()
    refused: list[TurnState] = []
    check: Callable[[], Awaitable[None]] | None = None
    finished = quick = patient = False
    while True:
        attempts -= 1
        turn = new_turn()
        driver = driver_of(turn)
        state = driver.state
        turn.conflict, state.retried, state.handed = conflict, True, handed
        driver.before_commit = check
        current_turn.set(turn)
        span = tracing.begin("turn", driver.link.sender)
        try:
            if last is not None:
                await _succeed(turn, last, finished, patient)
            else:
                # Only here: a turn that has to queue for one more key gives up those that it has.
                state.habits = habits
            finished, began = False, monotonic()
            result = await (_until_stale(fn, turn) if interrupt else call(fn, turn))
            finished, quick = True, monotonic() - began < QUICK_SECONDS
            if habits is not None:
                habits.learn(state.footprint)
            if state.phase != "aborted":
                await turn.commit()
            if span is not None:
                end_span(span, turn, None)
            return result
        except BaseException as error:
            if span is not None:
                end_span(span, turn, error)
            again = isinstance(error, Conflict) and error.retryable and blamed_on(error) == turn.id and attempts > 0
            if not again or not isinstance(error, Conflict) or state.phase != "open":
                await commit.leave(driver, error)
                raise
            spare = learn and conflict is None and attempts >= SPARE_ATTEMPTS
            patient = not (spare and finished and quick and _only_read(turn, error))
            # The board no longer knows what an expired turn read, so its draft would lose its taint.
            conflict, last = (None, None) if isinstance(error, TurnExpired) else (error, turn)
            # The draft may repeat the results that this attempt awaited, so the next has their taint and lineage.
            handed = tuple(effect for effect in state.handed if effect != error.effect)
            state.ended_by = error
            commit.end(driver, tell=last is None)
            refused.append(state)
            if last is None or state.taken_back:
                # From here on, the server does not know what these attempts read.
                check = partial(check_attempts, driver.link, tuple(refused))
                await check()
        finally:
            current_turn.set(outer)


def _only_read(turn: Turn, conflict: Conflict) -> bool:
    """Whether it would have written nothing of what has changed."""
    writes = state_of(turn).footprint.writes
    return bool(conflict.changes) and all(change.resource not in writes for change in conflict.changes)


async def _succeed(turn: Turn, last: Turn, finished: bool, patient: bool) -> None:
    # A commit that has to queue for a key gives up its reservation. If one did not protect it, reserve everything.
    claim, likely = state_of(last).footprint.claim(finished, whole=last.conflict is not None)
    driver, deadline = driver_of(turn), math.inf if patient else monotonic()
    try:
        try:
            await intents.reserve(driver, claim, likely, state_of(last), deadline)
        except InvalidInput:
            # A footprint too large to reserve can still be attempted, and must still take on the taint.
            await intents.reserve(driver, Claim(), (), state_of(last))
    except BaseException as error:
        if patient or not isinstance(error, Busy):
            driver.link.post(Abort(turn=last.id))
            raise


async def _until_stale(fn: TurnFunction[T], turn: Turn) -> T:
    watching = asyncio.ensure_future(turn.until_stale())
    working = asyncio.ensure_future(call(fn, turn))
    try:
        await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
        if working.done() or state_of(turn).phase != "open":
            return await working
        raise watching.result()
    finally:
        watching.cancel()
        working.cancel()
        # The next attempt must not overlap with this one's clean-up.
        await asyncio.gather(working, watching, return_exceptions=True)
