"""Under a backlog, turns wait before their first read and not after it."""

import pytest

from epochboard.schemas import commands, events
from epochboard.schemas.commands import Commit, Held, Opened, Outcome, Read, Seen
from epochboard.schemas.footprints import Write
from epochboard.schemas.queries import Get
from epochboard.server.core.intake.admission import BATCH_CALLS, NEW_CALLS, YIELDING_CALLS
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


def test_a_turn_in_a_task_waits_to_begin_too(core):
    agent = core.client("agent")
    held = Held("task", agent.call(commands.OpenTask("task"), Opened).task.fence)
    for n in range(NEW_CALLS + 1):
        agent.send(Read(("k",), turn=f"t{n}", task=held), step=False)
    assert reads_by_batch(core) == [NEW_CALLS, 1]
