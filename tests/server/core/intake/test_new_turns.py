"""Under a backlog, turns wait before their first read and not after it."""

import pytest

from epochboard.schemas import commands, events
from epochboard.schemas.base import Done
from epochboard.schemas.commands import Abort, Commit, Held, Opened, Outcome, Read, Seen
from epochboard.schemas.footprints import Claim, Write
from epochboard.schemas.queries import Get
from epochboard.server.core.intake.admission import BATCH_CALLS, MAX_CALLS, NEW_CALLS, YIELDING_CALLS
from epochboard.server.core.sequencer import Sequencer
from tests.support.core import Core, json


@pytest.fixture
def core():
    return Core()


def begin(client, count, name="t", **options):
    return [client.send(Read(("k",), turn=f"{name}{n}"), step=False, **options) for n in range(count)]


def reads_by_batch(core):
    """Of the calls that have been sent."""
    first = len(core.batches)
    core.step()
    return [sum(isinstance(event, events.WasRead) for event in batch.events) for batch in core.batches[first:]]


def test_an_open_turn_goes_on_ahead_of_those_that_wait_to_begin(core):
    agent = core.client("agent")
    agent.call(Read(("k",), turn="open"), Seen)
    waiting = begin(agent, 2 * NEW_CALLS + 1)
    agent.send(Read(("other",), turn="open", known=True), step=False)
    commit = agent.send(Commit((Write("k", "put", json(1)),), turn="open", known=True), step=False)

    assert reads_by_batch(core) == [NEW_CALLS + 1, NEW_CALLS, 1]
    epoch = agent.reply(commit, Outcome).epoch
    assert {agent.reply(seq, Seen).found[0].epoch for seq in waiting} == {epoch}


def test_one_agents_backlog_of_turns_does_not_keep_anothers_from_beginning(core):
    loud, quiet = core.client("loud"), core.client("quiet")
    begin(loud, 3 * NEW_CALLS)
    begin(quiet, 1, "q")
    core.step()
    assert [event.agent for event in core.events(events.WasRead)].index("quiet") < NEW_CALLS


def test_turns_begin_however_much_other_work_there_is(core):
    agent = core.client("agent")
    others = [agent.send(Get(()), step=False) for _ in range(BATCH_CALLS + 1)]
    (read,) = begin(agent, 1)
    core.step()
    answered = [seq for _, seq in core.answers]
    assert answered.index(read) < answered.index(others[-1])


def test_new_turns_yield_to_interactive_work_which_itself_is_not_held_back(core):
    agent = core.client("agent")
    begin(agent, NEW_CALLS)
    begin(agent, 2 * NEW_CALLS, "urgent", priority="interactive")
    share = YIELDING_CALLS["new"]
    assert reads_by_batch(core) == [2 * NEW_CALLS + share, NEW_CALLS - share]


@pytest.mark.parametrize(
    ("waits", "most"),
    [
        ([0.0], NEW_CALLS),
        ([5.0], 2 * NEW_CALLS),
        ([0.00501] * 10, 250),
        ([5.0] * 10 + [0.0], NEW_CALLS),
    ],
)
def test_more_turns_begin_in_a_batch_while_the_log_is_slow(core, waits, most):
    agent = core.client("agent")
    for seconds in waits:
        core.sequencer.log_waited(seconds)
    begin(agent, 300)
    assert reads_by_batch(core)[0] == most


OPENERS = {
    "a read": [Read(("k",), turn="t")],
    "two reads": [Read(("k",), turn="t"), Read(("j",), turn="t")],
    "a listing and a read": [commands.ListTools(turn="t"), Read(("k",), turn="t")],
    "an intent": [commands.Intend(Claim(("k",)), turn="t")],
}


@pytest.mark.parametrize("calls", OPENERS.values(), ids=OPENERS)
@pytest.mark.parametrize("end", [Abort(turn="t"), Commit((Write("k", "put", json(1)),), turn="t")])
@pytest.mark.parametrize("priority", ["normal", "background"])
def test_a_call_that_its_turns_end_has_overtaken_does_not_open_it_again(core, priority, end, calls):
    agent = core.client("agent")
    sent = [agent.send(call, priority=priority, step=False) for call in calls]
    assert agent.reply(agent.send(end, priority="interactive"), dict)["epoch"]
    assert {agent.reply(seq).code for seq in sent} == {"TurnExpired"}
    assert not core.state.turns
    assert isinstance(agent.call(Read(("k",), turn="t"), Seen), Seen)


def test_nor_does_it_once_another_call_has_opened_the_turn(core, monkeypatch):
    agent = core.client("agent")
    agent.send(Read(("k",), turn="t"), step=False)
    begin(agent, NEW_CALLS, "between")
    late = agent.send(Read(("j",), turn="t"), step=False)
    with monkeypatch.context() as one_step:
        one_step.setattr(Sequencer, "busy", False)
        core.step()
    assert "t" in core.state.turns
    agent.send(Abort(turn="t"))
    assert agent.reply(late).code == "TurnExpired"
    assert "t" not in core.state.turns


def test_an_abort_finds_room_however_many_turns_wait_to_begin(core):
    agent = core.client("agent")
    begin(agent, MAX_CALLS["background"], priority="background")
    no_room = agent.send(Read(("j",), turn="t0"), priority="background", step=False)
    assert isinstance(agent.call(Abort(turn="t0")), Done)
    assert agent.reply(no_room).code == "Overloaded"
    assert "t0" not in core.state.turns
    assert not (core.sequencer._lanes._queued or core.sequencer._lanes._ended)


def test_another_agent_cannot_end_a_turn_that_waits_to_begin(core):
    agent, other = core.client("agent"), core.client("other")
    (read,) = begin(agent, 1)
    other.send(Abort(turn="t0"))
    assert isinstance(agent.reply(read, Seen), Seen)


def test_a_turn_in_a_task_waits_to_begin_too(core):
    agent = core.client("agent")
    held = Held("task", agent.call(commands.OpenTask("task"), Opened).task.fence)
    for n in range(NEW_CALLS + 1):
        agent.send(Read(("k",), turn=f"t{n}", task=held), step=False)
    assert reads_by_batch(core) == [NEW_CALLS, 1]
