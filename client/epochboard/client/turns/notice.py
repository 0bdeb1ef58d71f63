"""Early notice: learning that a turn can no longer commit, while it is still at work."""

import asyncio
from typing import Any

from epochboard.client.errors import Conflict, EpochboardError, InvalidInput
from epochboard.client.turns.driver import Driver
from epochboard.schemas.base import Done, Ready
from epochboard.schemas.commands import Check
from epochboard.schemas.limits import MAX_WAIT
from epochboard.schemas.queries import AwaitStale


async def until_stale(driver: Driver) -> Conflict:
    state = driver.state
    state.require_open()
    link, watched = driver.link, None
    waiting: asyncio.Future[Ready] | None = None
    try:
        while not state.ended:
            puts, planned = state.footprint.puts(), state.tools_used()
            if not state.known or state.phase == "committing":
                await driver.await_news()
                continue
            if waiting is None or watched != (puts, planned):
                _discard(waiting)
                watched, query = (puts, planned), AwaitStale(state.id, MAX_WAIT, puts, planned, state.held)
                waiting = asyncio.ensure_future(link.persist(query, Ready, priority=driver.priority))
            news = asyncio.ensure_future(driver.next_news().wait())
            try:
                await asyncio.wait((waiting, news), return_when=asyncio.FIRST_COMPLETED)
            finally:
                news.cancel()
            if not waiting.done() or state.phase != "open":
                continue
            answered, waiting = waiting, None
            try:
                if answered.result().ready:
                    check = Check(puts, planned, turn=state.id, known=state.known, task=state.held)
                    await link.persist(check, Done, priority=driver.priority)
                    await asyncio.sleep(0.01)
            except EpochboardError as error:
                if state.phase == "open":
                    await driver.explain(error)
                    if isinstance(error, Conflict):
                        return error
                    raise
    finally:
        _discard(waiting)
    if state.ended_by is not None:
        return state.ended_by
    raise InvalidInput(f"The turn was {state.phase} before it went stale.")


def _discard(future: "asyncio.Future[Any] | None") -> None:
    if future is not None:
        future.cancel()
