"""Carries a turn's commands to the server, and makes sense of its refusals.

`reads`, `intents`, `commit` and `notice` are functions of a driver. A turn that nobody refers to any more is aborted.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from epochboard.client.connection.link import Link, slice_until
from epochboard.client.connection.paging import get_readable
from epochboard.client.connection.pending import Pending
from epochboard.client.errors import (
    Busy,
    Conflict,
    Difference,
    EffectPending,
    EpochboardError,
    InvalidInput,
    Overloaded,
    blame,
    refusal_of,
)
from epochboard.client.turns.state import TurnState
from epochboard.client.values import check_key, check_wait, decode
from epochboard.schemas.base import Done
from epochboard.schemas.commands import Abort, Observe, TurnCommand
from epochboard.schemas.queries import AwaitQuiet, Quiet
from epochboard.schemas.records import Priority

if TYPE_CHECKING:
    from epochboard.client.files.workspace import Workspace

R = TypeVar("R")


class Driver:
    commit_instead: Callable[[], Awaitable[int]] | None = None
    """For a turn that commits somewhere else than on the server."""
    before_commit: Callable[[], Awaitable[None]] | None = None
    """A check that the server cannot make."""

    def __init__(self, link: Link, state: TurnState, priority: Priority | None) -> None:
        self.link = link
        self.state = state
        self.priority = priority
        self.flight: Pending | None = None
        """Its commit, from when it is sent until its answer is taken."""
        self.workspace: Workspace | None = None
        self.reading: set[str] = set()
        self.scanning = False
        self.news: asyncio.Event | None = None

    def __del__(self) -> None:
        state, link = self.state, self.link
        if state.ended:
            return
        if self.flight is not None:
            link.defer(partial(_let_go, link, self.flight, state.id))
            return
        if state.touched:
            link.defer_post(Abort(turn=state.id))
        for each in state.staged:
            if each.give_back is not None:
                link.defer(each.give_back)

    async def ask(self, call: TurnCommand, reply: type[R]) -> R:
        """A command of this turn, other than its commit."""
        state = self.state
        link = self.link
        state.touched = True
        since = None
        while True:
            pending = link.submit(call, self.priority)
            if not call.known:
                pending.restate = partial(state.restated, call)
            await pending.waiter
            try:
                answer = link.reply(pending, reply)
            except Overloaded as error:
                since = await self.back_off(error, since)
                call = state.restated(call)
                continue
            except EpochboardError as error:
                await self.explain(error)
                raise
            first = not state.known
            state.heard(_recorded_at(answer))
            if first:
                if state.ended:
                    # It overtook the turn's end, and so opened the turn afresh.
                    link.post(Abort(turn=state.id))
                if self.news is not None:
                    self.announce()
            return answer

    async def back_off(self, error: Overloaded, since: float | None) -> float:
        now, delay = monotonic(), max(error.retry_after, 0.01)
        since = now if since is None else since
        if not self.state.retried or now + delay > since + self.link.timeout:
            raise error
        await asyncio.sleep(delay)
        return since

    async def explain(self, error: EpochboardError) -> None:
        """Marks an error as this turn's own, and gives a conflict its values."""
        state = self.state
        blame(error, state.id)
        refusal, footprint = refusal_of(error), state.footprint
        if refusal is None:
            return
        if refusal.epoch:
            state.touched = True
            state.heard(refusal.epoch)
        if not isinstance(error, Conflict):
            return
        error.draft = footprint.draft()
        keys = list({moved.resource: None for moved in refusal.changes if moved.space == "key"})
        shown = await get_readable(self.link, keys, refusal.epoch) if refusal.epoch else {}
        for moved in refusal.changes:
            seen, now = decode(moved.seen), decode(moved.now)
            if moved.space == "key":
                versions = footprint.versions.get(moved.resource), shown.get(moved.resource)
                seen, now = (None if version is None else decode(version.value) for version in versions)
            error.changes.append(Difference(moved.resource, seen, now, moved.agent, moved.epoch, moved.space))
        if refusal.epoch:
            state.shown = refusal.epoch, shown
        if self.workspace is not None and error.changes:
            await self.workspace.explain(error)

    async def observe(
        self, resource: str, fingerprint: str | Callable[[], str | Awaitable[str]], wait: float | None
    ) -> None:
        state = self.state
        state.require_open()
        resource, deadline = check_key(resource, "resource"), monotonic() + check_wait(wait)
        while True:
            since, taken = 0, fingerprint
            if callable(fingerprint):
                since = await self._quiet(resource, deadline)
                made = fingerprint()
                taken = await made if inspect.isawaitable(made) else made
            if not isinstance(taken, str):
                raise InvalidInput(f"A fingerprint is a string; got {type(taken).__name__}.")
            check_key(taken, "fingerprint")
            try:
                call = Observe(resource, taken, since, turn=state.id, known=state.known, task=state.held)
                await self.ask(call, Done)
                return
            except Busy as busy:
                if not busy.effect and (not since or monotonic() >= deadline):
                    raise
            await self._quiet(resource, deadline)

    async def disown(self, resource: str) -> None:
        await self.ask(Observe(resource, "", unseen=True, turn=self.state.id, known=True, task=self.state.held), Done)

    async def await_news(self) -> None:
        await self.next_news().wait()

    def next_news(self) -> asyncio.Event:
        if self.news is None:
            self.news = asyncio.Event()
        return self.news

    def announce(self) -> None:
        """Wakes whoever waits for this turn to change: a read that must not overlap, or `until_stale`."""
        if self.news is not None:
            self.news.set()
            self.news = None

    async def _quiet(self, resource: str, deadline: float) -> int:
        while True:
            quiet = await self.link.call(AwaitQuiet((resource,), slice_until(deadline)), Quiet)
            if not quiet.effect:
                return quiet.epoch
            if quiet.stuck or monotonic() >= deadline:
                message = f"The effect {quiet.effect} on {resource!r} has not settled. See `epochboard effects`."
                raise EffectPending(message, effect=quiet.effect)


def _recorded_at(reply: object) -> int:
    return reply.epoch if type(reply) is Done else getattr(reply, "at", 0)


def _let_go(link: Link, flight: Pending, turn: str) -> None:
    """For a turn that was dropped with its commit unanswered. Aborting does nothing if the commit came first."""
    if flight.outcome is None:
        link.resume(flight).add_done_callback(lambda _: _let_go(link, flight, turn))
    else:
        link.outbox.drop(flight)
        link.post(Abort(turn=turn))
