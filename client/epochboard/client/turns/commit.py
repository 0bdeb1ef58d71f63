"""How a turn ends.

While its commit may have left and has no answer, a turn cannot be called aborted, and committing it again asks about
that same numbered command.
"""

import asyncio
import math
from time import monotonic

from msgspec.structs import replace

from epochboard.client import errors
from epochboard.client.connection.link import BRIEFLY
from epochboard.client.connection.pending import Doubt, Pending
from epochboard.client.effects import DEFAULT_WAIT, await_effect
from epochboard.client.errors import Busy, CommitUnknown, Conflict, EpochboardError, InvalidInput, Overloaded, blamed_on
from epochboard.client.respelling import logged_call, respells
from epochboard.client.turns.driver import Driver
from epochboard.client.turns.intents import await_grant
from epochboard.schemas.base import Json
from epochboard.schemas.commands import Abort, Outcome

_STAYS_OPEN = (
    errors.StaleGeneration
    | errors.WriteConflict
    | Busy
    | Overloaded
    | errors.Unavailable
    | errors.ServerFault
    | errors.EffectPending
)


async def commit(driver: Driver) -> int:
    if driver.commit_instead is not None:
        return await driver.commit_instead()
    state = driver.state
    workspace = driver.workspace
    if state.epoch is not None and workspace is None:
        return state.epoch
    if state.awaited:
        raise InvalidInput("This turn is already being committed elsewhere.")
    link, since = driver.link, None
    deadline = state.deadline
    state.awaited = True
    try:
        while state.epoch is None:
            try:
                if driver.flight is None:
                    if driver.before_commit is not None:
                        await driver.before_commit()
                    if workspace is not None:
                        await workspace.prepare()
                    flight = driver.flight = link.submit(state.commit(), driver.priority, keep=True)
                    state.sent()
                    await flight.waiter
                else:
                    flight = driver.flight
                    await link.resume(flight)
                if not _land(driver, flight):
                    _unlock(driver)
                    await await_grant(driver, math.inf)
            except Overloaded as error:
                _unlock(driver)
                since = await driver.back_off(error, since)
            except errors.KeyReused as reused:
                _unlock(driver)
                if not await _respell(driver, reused.effect):
                    raise
            except Busy as busy:
                _unlock(driver)
                deadline = deadline or monotonic() + DEFAULT_WAIT
                if not busy.effect:
                    raise
                if monotonic() > deadline + BRIEFLY:
                    raise errors.EffectPending(busy.message, effect=busy.effect) from None
                await await_effect(link, busy.effect, deadline, state.held, settled=True)
        epoch = state.epoch
        if workspace is not None:
            await workspace.await_written()
        return epoch
    except CommitUnknown:
        raise
    except EpochboardError as error:
        await _refused(driver, error)
        raise
    finally:
        state.awaited = False
        if workspace is not None:
            workspace.unlock()


async def abort(driver: Driver) -> None:
    state = driver.state
    if state.awaited and driver.flight is not None:
        raise InvalidInput("This turn is being committed, and can no longer be aborted.")
    flight = driver.flight
    if flight is not None and flight.may_have_run:
        await driver.link.resume(flight)
        if isinstance(flight.outcome, Json | Doubt):
            _land(driver, flight)
    if state.epoch is not None:
        raise InvalidInput(f"This turn committed at epoch {state.epoch}. To take that back, retract it.")
    await leave(driver, None)


def epoch_of(driver: Driver) -> int | None:
    if driver.flight is not None and not driver.state.awaited:
        _land_if_answered(driver, driver.flight)
    return driver.state.epoch


def can_find_out(driver: Driver) -> bool:
    """After `CommitUnknown`: whether committing again may still tell what became of the commit."""
    return driver.flight is not None and driver.flight.parked and not driver.link.closed


async def leave(driver: Driver, error: BaseException | None) -> None:
    """Ends the turn as its block does, and gives the server a moment to hear of it."""
    aborting = end(driver)
    if aborting is not None and driver.link.connected and (error is None or isinstance(error, Exception)):
        await asyncio.wait([aborting], timeout=min(BRIEFLY, driver.link.timeout))


def end(driver: Driver, *, tell: bool = True) -> "asyncio.Future[Pending] | None":
    """Aborts, unless its commit happened or may have."""
    state = driver.state
    if (flight := driver.flight) is not None:
        if flight.outcome is None and flight.may_have_run:
            if not state.awaited:
                driver.link.resume(flight).add_done_callback(lambda _: end(driver))
            return None
        if isinstance(flight.outcome, Doubt) or state.awaited:
            return None
        _land_if_answered(driver, flight)
        driver.link.outbox.drop(flight)
        driver.flight = None
    if state.ended:
        return None
    state.abort()
    driver.announce()
    return driver.link.post(Abort(turn=state.id)) if tell and state.touched else None


def _land(driver: Driver, flight: Pending) -> bool:
    """Takes the answer to a commit: True if it committed, False if it was queued. Otherwise raises."""
    if isinstance(flight.outcome, Doubt):
        advice = "Commit it again to find out." if can_find_out(driver) else "Read the board to find out."
        raise CommitUnknown(f"The turn may or may not have committed: {flight.outcome.cause}. {advice}")
    state, outcome = driver.state, None
    try:
        outcome = driver.link.reply(flight, Outcome)
    finally:
        # Several callers may have waited for this answer. The first takes it.
        if driver.flight is flight:
            driver.flight = None
            state.answered(outcome)
            if driver.news is not None:
                driver.announce()
            if state.then is not None and state.epoch is not None:
                driver.link.post(state.then)
    return bool(outcome.epoch)


def _land_if_answered(driver: Driver, flight: Pending) -> None:
    """Notes an acceptance that came after its caller had left."""
    if isinstance(flight.outcome, Json):
        _land(driver, flight)


async def _refused(driver: Driver, error: EpochboardError) -> None:
    state = driver.state
    if not blamed_on(error):
        await driver.explain(error)
    if not isinstance(error, _STAYS_OPEN) and not state.retried and state.phase == "open":
        state.ended_by = error if isinstance(error, Conflict) else None
        end(driver)


async def _respell(driver: Driver, effect: str | None) -> bool:
    """Gives a call that repeats this effect in other words the effect's own. False if there is none."""
    typed = any(each.read for each in driver.state.staged)
    first = await logged_call(driver.link, effect) if effect and typed else None
    if first is None:
        return False
    repeats = [each for each in driver.state.staged if respells(each.staging, first, each.read)]
    for each in repeats:
        each.staging = replace(each.staging, args=first.args)
    return bool(repeats)


def _unlock(driver: Driver) -> None:
    """Before a wait, since whoever is waited for may need the turn's roots to commit."""
    if driver.workspace is not None:
        driver.workspace.unlock()
