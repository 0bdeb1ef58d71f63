"""How much of the event loop's time a compaction takes, by a fake clock."""

import asyncio
from types import SimpleNamespace

import pytest

from epochboard.server.compaction import pace


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, slept=0.0)

    async def sleep(seconds):
        seconds = max(seconds, 0.00001)
        clock.now, clock.slept = clock.now + seconds, clock.slept + seconds

    monkeypatch.setattr(pace, "monotonic", lambda: clock.now)
    monkeypatch.setattr(pace, "asyncio", SimpleNamespace(sleep=sleep, get_running_loop=asyncio.get_running_loop))
    return clock


async def share_taken(clock, epoch, behind=None):
    """In 20 s, of a board that logged 1,000 events a second before."""
    clock.paced = paced = pace.Pace(lambda: int(epoch()), 1000)
    if behind:
        paced.close_in(behind)
    while clock.now < 20:
        clock.now += 0.0001
        await paced.give_way()
    return 1 - clock.slept / clock.now


async def test_one_burst_of_a_steady_load_does_not_slow_it_for_good(clock):
    def epoch():
        """The board stalls, and then makes up for it."""
        return 1000 * (1 if 1 < clock.now < 1.3 else clock.now)

    assert await share_taken(clock, epoch) > 0.6


async def test_a_board_that_could_use_all_the_time_keeps_most_of_it(clock):
    assert await share_taken(clock, lambda: 1000 * clock.slept) < 0.25


@pytest.mark.parametrize("speed", [1000, 4000])
async def test_work_that_must_catch_up_takes_what_it_needs_and_no_more(clock, speed):
    def behind():
        return 100_000 + 1000 * clock.slept - speed * (clock.now - clock.slept)

    needed = 1 / (1 + speed / (1000 * (1 + pace.GAIN)))
    assert await share_taken(clock, lambda: 1000 * clock.slept, behind) == pytest.approx(needed, abs=0.04)
    assert not clock.paced.losing


async def test_work_that_falls_behind_whatever_it_takes_is_losing(clock):
    await share_taken(clock, lambda: 1000 * clock.now, lambda: 100 * clock.now)
    assert clock.paced.losing


async def test_a_quiet_board_leaves_it_all_the_time(clock):
    assert await share_taken(clock, lambda: 7) > 0.95
