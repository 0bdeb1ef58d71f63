"""The simulator catches faults in uploads, webhooks, lapsed checkouts, waits for tasks, and resent or late calls."""

import pytest
from msgspec.structs import replace

from epochboard.client.turns.state import TurnState
from epochboard.server.compaction.values import Values
from epochboard.server.core import notices
from epochboard.server.core.assignments import starts
from epochboard.server.core.authority import repeats
from epochboard.server.core.intake.uploads import Uploads
from epochboard.server.core.model.endings import Endings
from epochboard.server.core.model.wakeups import Wait
from epochboard.server.core.sequencer import Sequencer
from epochboard.server.core.turns import tentative
from tests.simulation.actors import Archivists, Foremen, Jugglers, Pagers, Quitters, Resenders, Wanderers
from tests.simulation.planting import assert_caught, nothing, replacing, wrapping

AUDIT, WHOLE = "the audit is clean", "a large value is kept whole"


def only_the_latest(note):
    def planted(self, *ending):
        self._seqs.clear()
        note(self, *ending)

    return planted


async def never(*_):
    return False


def _moving_on_when_it_ends(reconcile):
    def wrong(d, listener, items):
        save = d.save
        d.save = lambda notice, change: save(replace(notice, state="ended") if change == "ended" else notice, change)
        reconcile(d, listener, items)
        del d.save

    return wrong


BUGS = {
    "an upload outlives its parts": (Archivists, replacing(Uploads, "notice_log", nothing, WHOLE)),
    "a compaction drops a large value": (Archivists, replacing(Values, "_is_there", never, WHOLE)),
    "a refused webhook counts as heard": (
        Pagers,
        wrapping(Sequencer, "delivered", lambda real: lambda s, notice, _: real(s, notice, ""), "every notice arrives"),
    ),
    "an end overtakes its beginning": (
        Pagers,
        wrapping(notices, "_reconcile", _moving_on_when_it_ends, AUDIT, "every notice arrives"),
    ),
    "a lapsed checkout is judged": (
        Wanderers,
        wrapping(tentative, "own", lambda real: lambda *a: (own := real(*a)) and replace(own, lapsed=False), AUDIT),
    ),
    "a task does not wait": (
        Foremen,
        wrapping(starts, "awaited", lambda real: lambda d, own: real(d, replace(own, awaits_task="")), AUDIT),
    ),
    "a task is never woken": (
        Foremen,
        wrapping(
            starts,
            "awaited",
            lambda real: lambda d, own: Wait() if own.awaits_task else real(d, own),
            "a wait ends with its task",
        ),
    ),
    "an answer is forgotten": (Resenders, replacing(repeats, "_earlier", nothing, "a request has one outcome")),
    "a turn's end is forgotten": (Quitters, replacing(Endings, "note", nothing, "an ended turn stays ended")),
    "a turn does not say since when it is known": (
        Jugglers,
        wrapping(TurnState, "heard", lambda real: lambda self, epoch: real(self), "no update lost"),
    ),
    "endings are dropped too soon": (
        Quitters,
        wrapping(Endings, "note", only_the_latest, "an ended turn stays ended"),
    ),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name, monkeypatch):
    kind, bug = BUGS[name]
    assert_caught(bug, (kind,), 100, monkeypatch, compacting=kind is Archivists)
