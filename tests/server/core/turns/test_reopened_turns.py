"""Two calls open a turn together. One is answered, the turn expires, and the other then opens it again."""

import pytest
from msgspec.structs import replace

from epochboard.schemas.admin import SettingsPatch
from epochboard.schemas.base import Done
from epochboard.schemas.commands import Check, Commit, Granted, Intend, ListTools, Observe, Outcome, Read, Seen, Tools
from epochboard.schemas.footprints import Claim
from epochboard.schemas.searches import Hits, Question, Search
from tests.server.core.turn_driver import code, contents, put, write
from tests.support.core import Core

READS = [
    (Read(("k",), turn="t"), Seen),
    (Read(prefix="", turn="t"), Seen),
    (Search(Question("", b"\x01\x02"), turn="t"), Hits),
    (ListTools(turn="t"), Tools),
    (Observe("page", "v1", turn="t"), Done),
]
OPENERS = [*READS, (Intend(Claim(("other",)), turn="t"), Granted)]


@pytest.fixture
def core():
    return Core(SettingsPatch(max_turn_age=5.0))


def epoch_in(reply):
    return reply.epoch if isinstance(reply, Done) else reply.at


@pytest.mark.parametrize(("late", "its_reply"), OPENERS)
@pytest.mark.parametrize(("first", "reply"), OPENERS)
def test_it_cannot_go_on_without_its_first_read(core, first, reply, late, its_reply):
    agent = core.client("agent")
    known = epoch_in(agent.call(first, reply))
    assert code(agent.call(Check(turn="t", known=known))) == "ok"
    core.advance(6, alive=[agent])
    core.restart()
    write(core.client("rival"), put("k", 500))
    assert code(agent.call(late, its_reply)) == "ok"

    for call in (replace(first, known=known), Commit((put("k", 101),), turn="t", known=known)):
        assert code(agent.call(call)) == "TurnExpired"
    assert contents(agent) == {"k": 500}


def test_a_turn_whose_first_answer_was_lost_goes_on_from_the_second(core):
    agent = core.client("agent")
    seq = agent.send(read := Read(("k",), turn="t"))
    core.advance(6, alive=[agent])
    seen = agent.reply(agent.send(read, seq=seq), Seen)
    assert agent.call(Commit((put("k", 1),), turn="t", known=seen.at), Outcome).epoch


@pytest.mark.parametrize(("late", "reply"), OPENERS)
def test_a_client_of_protocol_1_cannot_open_it_again(core, late, reply):
    agent = core.client("agent")
    agent.protocol = 1
    assert code(agent.call(Read(("k",), turn="t"), Seen)) == "ok"
    core.advance(6, alive=[agent])
    core.restart()
    assert code(agent.call(late, reply)) == "TurnExpired"
    assert code(agent.call(Commit((put("k", 101),), turn="t", known=True))) == "TurnExpired"
    assert code(agent.call(replace(late, turn="another"), reply)) == "ok"


def test_no_attempt_takes_over_from_one_that_has_expired(core):
    agent = core.client("agent")
    agent.call(Read(("k",), turn="t"), Seen)
    succeed = Intend(Claim(("k",)), replaces="t", turn="second")
    assert agent.call(succeed, Granted).granted and agent.call(succeed, Granted).granted
    core.advance(6, alive=[agent])
    assert code(agent.call(succeed, Granted)) == "TurnExpired"
    assert code(agent.call(Intend(Claim(), replaces="second", turn="third"), Granted)) == "TurnExpired"


def test_an_attempt_takes_the_taint_only_of_a_commit_that_it_replaces(core):
    agent = core.client("agent")
    write(agent, replace(put("page", "text"), origin="retrieved"))
    read = agent.call(Read(("page",), turn="t"), Seen).at
    commit = agent.call(Commit((put("k", 1),), turn="t"), Outcome).epoch
    for who, replaces, epoch in [
        (agent, "t", read),
        (agent, "t", 10**6),
        (agent, "u", commit),
        (core.client("b"), "t", commit),
    ]:
        assert code(who.call(Intend(Claim(), (), replaces, epoch, turn="next"), Granted)) == "TurnExpired"
    assert agent.call(Intend(Claim(), (), "t", commit, turn="next"), Granted).granted
    assert core.state.turns["next"].taint
