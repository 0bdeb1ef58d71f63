"""Keeps long work to a share of the event loop's time: a small one, and more for as long as the board loses nothing.

A leader that is at its limit still waits for each append. Short slices fit into those waits, and cost it little.
"""

import asyncio
import math
from collections.abc import Callable, Iterable
from time import monotonic

SHORT_SLICE, LONG_SLICE = 0.00025, 0.003
"""In seconds. A long one is for a board that is quiet, or whose waits leave the work less than its share."""
CREDIT_SECONDS = 0.02
"""How far the pauses may run ahead of what the share calls for, before the work takes a long slice."""
QUIET_SECONDS = 0.01
LEAST_SHARE, FIRST_SHARE, MOST_SHARE, SHARE_STEP = 0.1, 0.2, 0.7, 0.1
WINDOW_SECONDS = 0.2
KEPT_RATE = 0.9
"""Of the board's mean rate of events, before the work or during it. A best window would be a burst, never met again."""
GAIN = 0.4
"""Epochs to gain for each that the board logs. With more, a board at its limit would keep less of its rate."""
LATE_SECONDS = 2.0
"""Work that is late by about so much of the board's time no longer pauses."""
_AFTER_A_WAIT = 0.0001
"""What counts as work of a stretch that also waited for the broker or the disk."""
_SHORTEST_SLEEP = 0.001
"""The loop's timers are no finer."""
_TURNS_TO_LEADER = 4
"""It takes so many turns of the loop until the leader has acted on a message that lay in the socket."""


class Pace:
    def __init__(self, epoch: Callable[[], int], rate_before: float) -> None:
        self._epoch, self._rate_before = epoch, rate_before
        self._share, self._usual = FIRST_SHARE, rate_before
        self._late: Callable[[], float] = lambda: 0.0
        """How many epochs it is short of what it should have gained."""
        self._worked = self._owed = 0.0
        self._slice = SHORT_SLICE
        self._seen = self._start = self._window = epoch(), monotonic()
        self._last, self._waited = monotonic(), True

    def close_in(self, behind: Callable[[], int]) -> None:
        """From now on the work is so many epochs behind the board, and takes what it needs to gain on it."""
        gap, start = behind(), self._epoch()
        self._late = lambda: behind() - gap + GAIN * (self._epoch() - start)

    @property
    def losing(self) -> bool:
        """It no longer pauses, and still falls further behind."""
        return self._lateness > 2

    @property
    def _lateness(self) -> float:
        return self._late() / max(1.0, self._usual * LATE_SECONDS)

    def hurry(self) -> None:
        self._late, self._owed = lambda: math.inf, -CREDIT_SECONDS

    async def give_way(self) -> None:
        now = monotonic()
        self._worked += min(now - self._last, _AFTER_A_WAIT) if self._waited else now - self._last
        if self._worked >= self._slice:
            await self._pause(now)
            self._worked, self._waited, now = 0.0, True, monotonic()
        if self._waited:
            self._waited = False
            asyncio.get_running_loop().call_soon(self._note_wait)
        self._last = now

    async def run(self, work: Iterable[object]) -> None:
        for _ in work:
            await self.give_way()

    async def _pause(self, now: float) -> None:
        if self._epoch() != self._seen[0]:
            self._seen = self._epoch(), now
        self._adapt(now)
        busy = now - self._seen[1] < QUIET_SECONDS
        needed = min(1.0, LEAST_SHARE + self._lateness)
        until = now + self._owed + self._worked * (1 / max(self._share, needed) - 1) if busy else now
        if until - now >= _SHORTEST_SLEEP:
            await asyncio.sleep(until - now)
        for _ in range(_TURNS_TO_LEADER):
            await asyncio.sleep(0)
            if monotonic() >= until + CREDIT_SECONDS:
                break
        self._owed = max(until - monotonic(), -CREDIT_SECONDS)
        self._slice = SHORT_SLICE if busy and self._owed > -CREDIT_SECONDS else LONG_SLICE

    def _note_wait(self) -> None:
        self._waited = True

    def _adapt(self, now: float) -> None:
        (epoch, since), latest = self._window, self._seen[0]
        if now - since >= WINDOW_SECONDS:
            rate, self._window = (latest - epoch) / (now - since), (latest, now)
            self._usual = max(self._rate_before, (latest - self._start[0]) / (now - self._start[1]))
            step = SHARE_STEP if rate >= KEPT_RATE * self._usual else -SHARE_STEP
            self._share = min(MOST_SHARE, max(LEAST_SHARE, self._share + step))
