"""A call that comes after its turn's end, though it was made before, does not open the turn again."""

import pytest

from epochboard.schemas.base import Done
from epochboard.schemas.commands import Abort, Commit, Granted, Intend, ListTools, Outcome, Read, Seen
from epochboard.schemas.footprints import Claim, Write
from epochboard.server.core.intake.admission import MAX_CALLS
from tests.support.core import Core, json

READ, WRITES = Read(("k",), turn="t"), (Write("k", "put", json(1)),)
OPENERS = [READ, ListTools(turn="t"), Intend(Claim(("k",)), turn="t")]
ENDS = [Abort(turn="t"), Commit(WRITES, turn="t")]


@pytest.fixture
def core():
    return Core()


def number_for_a_lost_call(client):
    client.seq += 1
    return client.seq


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("priority", ["normal", "background"])
def test_one_that_was_overtaken_in_its_queue(core, priority, end, opener):
    agent = core.client("agent")
    late = agent.send(opener, priority=priority, step=False)
    assert agent.reply(agent.send(end, priority="interactive"), dict)["epoch"]
    assert agent.reply(late).code == "TurnExpired"
    assert not core.state.turns


@pytest.mark.parametrize("end", [*ENDS, Intend(Claim(), replaces="t", turn="next")])
def test_one_that_was_lost_while_another_opened_the_turn(core, end):
    agent = core.client("agent")
    late = number_for_a_lost_call(agent)
    agent.call(Read(("other",), turn="t"), Seen)
    agent.send(end)
    assert agent.reply(agent.send(READ, seq=late)).code == "TurnExpired"
    assert "t" not in core.state.turns


def test_a_second_copy_of_one_that_was_answered(core):
    agent = core.client("agent")
    first = agent.send(READ)
    assert isinstance(agent.reply(first, Seen), Seen)
    agent.call(Abort(turn="t"))
    agent.send(READ, seq=first)
    assert not core.state.turns


def test_one_between_two_aborts_that_arrive_in_reverse(core):
    agent = core.client("agent")
    first, late = number_for_a_lost_call(agent), number_for_a_lost_call(agent)
    agent.call(Abort(turn="t"))
    agent.send(Abort(turn="t"), seq=first)
    assert agent.reply(agent.send(READ, seq=late)).code == "TurnExpired"


def test_a_later_call_may_use_the_id_again(core):
    agent = core.client("agent")
    agent.call(Abort(turn="t"))
    assert isinstance(agent.call(READ, Seen), Seen)


def test_a_commit_that_is_refused_or_queued_is_no_end(core):
    agent, other = core.client("agent"), core.client("other")
    late = number_for_a_lost_call(agent)
    assert agent.call(Commit((Write("", "put"),), turn="t")).code == "InvalidInput"
    assert other.call(Intend(Claim(("k",)), turn="holder"), Granted).granted
    assert agent.call(Commit(WRITES, turn="t"), Outcome).epoch == 0
    assert isinstance(agent.reply(agent.send(READ, seq=late), Seen), Seen)


def test_another_agent_cannot_end_a_turn_that_waits_to_begin(core):
    agent, other = core.client("agent"), core.client("other")
    other.seq = 1000
    read = agent.send(READ, step=False)
    other.send(Abort(turn="t"))
    assert isinstance(agent.reply(read, Seen), Seen)


def test_an_abort_finds_room_however_many_turns_wait_to_begin(core):
    agent = core.client("agent")
    for n in range(MAX_CALLS["background"]):
        agent.send(Read(("k",), turn=f"t{n}"), priority="background", step=False)
    assert isinstance(agent.call(Abort(turn="t0")), Done)
    assert "t0" not in core.state.turns and "t1" in core.state.turns


def test_an_end_is_remembered_only_until_the_watermark_passes_it(core):
    stuck, busy = core.client("stuck"), core.client("busy")
    late = number_for_a_lost_call(stuck)
    stuck.call(Abort(turn="t"))
    for n in range(1000):
        busy.watermark = busy.seq
        busy.call(Abort(turn=f"u{n}"))
    assert len(core.sequencer._d.endings._seqs) < 300
    assert stuck.reply(stuck.send(READ, seq=late)).code == "TurnExpired"
