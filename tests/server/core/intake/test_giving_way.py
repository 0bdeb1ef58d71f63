"""Background work is put off only while interactive work is about, and nothing else waits with it."""

import pytest

from epochboard.schemas.queries import Heartbeat
from epochboard.server.core.intake.admission import URGENCY_SECONDS, Admission, Pending


def offer(admission, lane):
    assert not admission.offer([Pending("agent", "client", 1, None, 1, Heartbeat(), 1, lane, None)], 1)


@pytest.fixture
def admission():
    """It served an interactive call at time 0."""
    admission = Admission()
    offer(admission, "interactive")
    admission.take(0.0, False)
    return admission


def test_background_work_gives_way_until_interactive_work_has_gone(admission):
    assert not admission.only_yielding(0.0)
    offer(admission, "background")
    assert admission.only_yielding(0.0)
    assert not admission.only_yielding(URGENCY_SECONDS)
    assert admission.retry_after("background", 0.0) > admission.retry_after("background", URGENCY_SECONDS)


@pytest.mark.parametrize("lane", ["recovery", "interactive", "normal", "new"])
def test_no_other_work_is_put_off(admission, lane):
    offer(admission, "background")
    offer(admission, lane)
    assert not admission.only_yielding(0.0)
    assert admission.retry_after(lane, 0.0) == admission.retry_after(lane, URGENCY_SECONDS)
