import msgspec
import pytest

from epochboard.client.connection.outbox import Outbox
from epochboard.client.connection.pending import Doubt
from epochboard.client.turns.state import TurnState
from epochboard.schemas.base import Done, Json
from epochboard.schemas.commands import Commit, Read
from epochboard.schemas.footprints import Write
from epochboard.schemas.limits import MAX_CALLS_PER_REQUEST, MAX_MESSAGE_BYTES
from epochboard.schemas.queries import Get, Watch
from epochboard.schemas.refusals import Refusal, RefusalError
from epochboard.schemas.wire import Answer, Large, Request, Response

COMMIT = Commit(turn="t")


def sent(outbox, now=0.0):
    return [msgspec.json.decode(data, type=Request) for data in outbox.requests(now)]


def of_kind(requests, kind):
    return [call for request in requests for call in request.calls if msgspec.json.decode(call.body)["type"] == kind]


def answer(outbox, seq, body, now=0.0, term=1, time=1000.0):
    status = "refused" if isinstance(body, Refusal) else "large" if isinstance(body, Large) else "ok"
    outbox.receive(Response(term, time, [Answer(seq, status, Json(msgspec.json.encode(body)))]), now)


def greet(outbox, session):
    (request,) = sent(outbox)
    (hello,) = of_kind([request], "Hello")
    assert request.session == 0 and len(request.calls) == 1
    answer(outbox, hello.seq, Done(session))


@pytest.fixture
def outbox():
    outbox = Outbox()
    first = outbox.add(Get(()), 0)
    greet(outbox, 7)
    sent(outbox)
    answer(outbox, first.seq, {})
    return outbox


def test_calls_are_batched_within_both_limits(outbox):
    for _ in range(MAX_CALLS_PER_REQUEST + 1):
        outbox.add(COMMIT, 0)
    assert [len(request.calls) for request in sent(outbox)] == [MAX_CALLS_PER_REQUEST, 1]
    big = Commit((Write("k", "put", Json(b'"' + b"x" * 50_000 + b'"')),) * 8, turn="t")
    for _ in range(5):
        outbox.add(big, 0)
    messages = outbox.requests(0)
    assert len(messages) == 3 and max(map(len, messages)) <= MAX_MESSAGE_BYTES
    with pytest.raises(RefusalError, match="at most"):
        outbox.add(Commit(big.writes * 3, turn="t"), 0)


def test_only_unanswered_commands_hold_the_watermark(outbox):
    outbox.add(Watch("", 1, wait=20), 0)
    first, second = outbox.add(COMMIT, 0), outbox.add(COMMIT, 0)
    sent(outbox)
    answer(outbox, second.seq, Done(9))
    assert outbox.watermark == first.seq - 1
    answer(outbox, first.seq, Done(8))
    assert outbox.watermark == second.seq


def test_a_resend_is_the_same_call_and_a_wait_is_resent_only_for_a_new_leader(outbox):
    outbox.add(COMMIT, 0)
    outbox.add(Watch("", 1, wait=20), 0)
    original = sent(outbox)
    outbox.tick(0.6)
    again = sent(outbox, 0.6)
    assert of_kind(again, "Commit") == of_kind(original, "Commit")
    assert not of_kind(again, "Watch")
    answer(outbox, of_kind(again, "Heartbeat")[0].seq, {"lease": 15}, 0.7, term=2)
    assert of_kind(sent(outbox, 0.7), "Watch") == of_kind(original, "Watch")


def test_only_a_change_that_may_have_run_times_out_in_doubt(outbox):
    left, declined = outbox.add(COMMIT, 0, timeout=5), outbox.add(COMMIT, 0, timeout=5)
    read = outbox.add(Read(("k",), turn="t"), 0, timeout=5)
    sent(outbox)
    answer(outbox, declined.seq, Refusal("Unavailable", "Starting."))
    assert declined.outcome is None
    outbox.bounced(0)
    held = outbox.add(COMMIT, 0, timeout=5)
    assert sent(outbox) == []
    outbox.tick(5)
    assert isinstance(left.outcome, Doubt)
    assert [call.outcome.code for call in (declined, read, held)] == ["Unavailable"] * 3


def test_a_kept_commit_holds_the_watermark_and_is_asked_about_under_its_number(outbox):
    commit = outbox.add(COMMIT, 0, timeout=1, keep=True)
    original = of_kind(sent(outbox), "Commit")
    outbox.tick(1)
    assert isinstance(commit.outcome, Doubt)
    outbox.reconnected(2)
    outbox.tick(9)
    assert not of_kind(sent(outbox, 9), "Commit")
    assert outbox.watermark < commit.seq
    outbox.resume(commit, 10, 1)
    assert of_kind(sent(outbox, 10), "Commit") == original
    answer(outbox, commit.seq, Done(8), 10)
    assert msgspec.json.decode(commit.outcome) == {"epoch": 8}
    assert outbox.watermark >= commit.seq


def test_only_a_change_known_not_to_have_run_goes_again_in_a_new_session(outbox):
    expired = Refusal("SessionExpired", "Gone.")
    twice = outbox.add(COMMIT, 0)
    sent(outbox)
    outbox.reconnected(0)
    once, unheard = outbox.add(COMMIT, 0), outbox.add(COMMIT, 0)
    sent(outbox)
    old = once.seq
    answer(outbox, old, expired)
    answer(outbox, twice.seq, expired)
    greet(outbox, 50)
    answer(outbox, old, expired)
    outbox.tick(1)
    requests = sent(outbox, 1)
    assert {request.session for request in requests} == {50}
    assert [call.seq for call in of_kind(requests, "Commit")] == [once.seq]
    assert requests[0].watermark < once.seq
    assert isinstance(twice.outcome, Doubt) and isinstance(unheard.outcome, Doubt)


def test_a_read_goes_into_a_new_session_with_what_its_turn_has_learned(outbox):
    state, call = TurnState("t", None, 0), Read(("k",), turn="t")
    read = outbox.add(call, 0)
    read.restate = lambda: state.restated(call)
    sent(outbox)
    for epoch in (0, 12, 9, 0, 15):
        state.heard(epoch)
    answer(outbox, read.seq, Refusal("SessionExpired", "Gone."))
    greet(outbox, 3)
    (again,) = of_kind(sent(outbox), "Read")
    assert msgspec.json.decode(again.body, type=Read) == Read(("k",), turn="t", known=9)


def test_a_large_answer_is_fetched_and_asked_for_again_if_it_is_gone(outbox):
    call = outbox.add(Get(("k",)), 0)
    sent(outbox)
    answer(outbox, call.seq, Large("h", 2, False))
    answer(outbox, of_kind(sent(outbox), "Fetch")[0].seq, Refusal("Unavailable", "Gone."))
    outbox.tick(0.2)
    assert of_kind(sent(outbox), "Get")[0].seq == call.seq
    answer(outbox, call.seq, Large("i", 2, False))
    for piece in (b"[1,", b"2]"):
        answer(outbox, of_kind(sent(outbox), "Fetch")[0].seq, piece)
    assert bytes(call.outcome) == b"[1,2]"


def test_heartbeats_come_three_times_within_the_shortest_lease(outbox):
    outbox.leases["task"] = 0.6
    beats = 0
    for step in range(60):
        outbox.tick(step / 100)
        for beat in of_kind(sent(outbox, step / 100), "Heartbeat"):
            answer(outbox, beat.seq, {"lease": 15}, step / 100)
            beats += 1
    assert beats >= 3


def test_a_response_that_was_long_on_its_way_does_not_set_the_clock_back(outbox):
    wait = outbox.add(Watch("", 1, wait=20), 1)
    sent(outbox, 1)
    answer(outbox, wait.seq, {}, now=15, time=1002.0)
    assert outbox.server_time(15) == 1015
