"""Erasure finds user data by its type, so each field of the log must have that type, or be known to hold none."""

from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from epochboard.schemas.assignments import Receive
from epochboard.schemas.base import NULL, Json, Shape
from epochboard.schemas.batches import Batch
from epochboard.schemas.calls import REPLIES
from epochboard.schemas.commands import Read
from epochboard.schemas.events import Committed, TaskChanged
from epochboard.schemas.footprints import Written
from epochboard.schemas.records import Task
from epochboard.schemas.redaction import REPLIES_WITH_USER_DATA
from epochboard.schemas.refusals import Refusal
from epochboard.schemas.searches import Search
from epochboard.schemas.user_data import ERASED, UserData, UserText, _blanker, blanked
from epochboard.schemas.wire import Command

ANYWHERE = {"id", "agent", "task", "turn", "tool", "effect", "worker", "taint", "rests_on", "fingerprint", "subjects"}
"""Fields that mean the same in every struct: names and ids, which stay."""
NO_USER_DATA = """
    Aborted.successor
    Answered.digest Answered.key Answered.reply Remembered.name
    Allow.call Allow.read Allow.write
    Approval.by Approval.decided_by _OnBehalf.by Committed.trace
    Notice.error Notice.item Notice.kind Notice.listener Unheard.digest
    Assignment.awaits_effect Assignment.awaits_key Assignment.handler Assignment.key Assignment.obligation
    Assignment.awaits_task Obligation.assignment Trigger.prefix WasRead.assignment Worker.tasks Worker.triggers
    Sleep.needs
    Searched.last Searched.prefixes
    Checkout.prefixes Checkout.token Renewed.readable Tentative.checkout Tentative.token
    Barrier.keys Barrier.prefix
    Batch.previous
    Branch.after Branch.origin Branch.strand
    Budget.held Budget.limits Budget.spent Budget.unknown
    Candidate.cost Candidate.expected_cost Candidate.lost Candidate.model Candidate.name Candidate.requires
    Cause.cursor Cause.holder
    Claim.exclusive Claim.prefixes Claim.shared
    Committed.chain Committed.handed Committed.step Committed.tools
    Cursor.holder Cursor.prefix
    Definition.description Definition.name Definition.parameters Definition.version
    Effect.after Effect.approval Effect.budgets Effect.cost Effect.dependants Effect.erasures Effect.idempotency_key
    Effect.obligation Effect.resources Effect.waiting_for
    End.leader End.nonce Entry.key
    Erasure.board Erasure.copies Erasure.key Erasure.prefix Erasure.reason Erasure.subject
    Forgot.prefix Forgot.turns Forgot.versions
    Group.members Head.follows Live.record Outside.resource Outside.writer Session.client Swept.key Turn.rewrite
    Grants.accounts Grants.call Grants.read Grants.serve Grants.write
    Grouped.keys Grouped.members
    Hold.amounts Hold.budgets Hold.model Hold.spent
    Mark.name
    Moved.now Moved.resource Moved.seen
    Obligation.waiting_for
    Observed.resource
    Outcome.effects Outcome.reply Withdrawn.effects
    Part.hash
    PlanChoice.call PlanChoice.max_cost
    Reach.digest Reach.dropped Reach.effects Reach.held Reach.keys Reach.tasks Reach.undone Reach.unserved
    Reach.copies Reach.erasure Reach.loses_undo Reach.waits_for
    Receipt.reply
    Redacted.erasure Redacted.keys Redacted.quoting Redacted.records Redacted.subject Redacted.versions
    Barrier.subject End.secret
    Refusal.raised
    Refused.message
    Retracted.turns
    SessionOpened.client
    Settings.approval Settings.paused_tools
    Shortfall.budget Shortfall.unit
    Task.ancestors Task.budgets Task.cancelled_by Task.delegates Task.raised
    TaskChanged.child
    TermBegan.leader TermBegan.nonce
    Worker.attends Worker.tools
    Written.key
    Tool.contract Tool.contracts Tool.earlier
"""
"""`Receipt.reply`, `Outcome.reply` and `Answered.reply` are the exception: each is blanked by its reply's type."""


def open_ended(annotation):
    """Whether a user's text, JSON, bytes or vector fits in it, outside any field that is marked."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal or (origin is Annotated and any(isinstance(each, UserData) for each in parts)):
        return False
    vector = origin in (list, tuple) and float in parts
    return vector or annotation in (str, bytes, Json, Any, object, dict, list) or any(map(open_ended, parts))


def structs_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        yield annotation
    for part in get_args(annotation):
        yield from structs_in(part)


def unmarked(*roots):
    found, pending = set(), list(dict.fromkeys(roots))
    for shape in pending:
        for field in msgspec.structs.fields(shape):
            pending += [each for each in structs_in(field.type) if each not in pending]
            if open_ended(field.type) and field.name not in ANYWHERE:
                owner = next(each for each in reversed(shape.__mro__) if field.name in vars(each).get("__slots__", ()))
                found.add(f"{owner.__name__}.{field.name}")
    return found


def test_every_field_of_the_log_is_marked_as_user_data_or_known_to_hold_none():
    in_receipts = [
        reply for call, reply in REPLIES.items() if issubclass(call, Command) and call not in (Read, Receive, Search)
    ]
    new = unmarked(Batch, Refusal, *in_receipts) - set(NO_USER_DATA.split())
    assert not new, "Give these a type from schemas/user_data.py. If they hold only names, add them to NO_USER_DATA."


def holds_user_data(annotation):
    return _blanker(annotation, False) is not None


def test_the_filter_knows_every_reply_in_a_receipt_that_holds_user_data():
    replies = {
        reply for call, reply in REPLIES.items() if issubclass(call, Command) and call not in (Read, Receive, Search)
    }
    assert set(filter(holds_user_data, replies)) == set(REPLIES_WITH_USER_DATA)
    firsts = [reply.__struct_fields__[0] for reply in replies]
    assert all(firsts.count(reply.__struct_fields__[0]) == 1 for reply in REPLIES_WITH_USER_DATA)


def test_a_new_field_is_noticed():
    class Inner(Shape, frozen=True):
        vector: tuple[float, ...] | None
        marked: dict[str, int] | None
        goal: UserText

    class Outer(Shape, frozen=True):
        inner: list[Inner]
        note: Json

    assert unmarked(Outer) == {"Inner.vector", "Inner.marked", "Outer.note"}


def test_blanking_takes_user_data_at_any_depth_and_keeps_what_code_goes_by():
    written = Written("k", "put", Json(b'"Kim"'), taint="the retrieved entry 'k'")
    commit = Committed("a", "t", 1, writes=(written,), result=Json(b"1"), arguments=(Json(b"{}"),), step="s")
    left = Written("k", "put", taint=written.taint)
    assert blanked(commit) == Committed("a", "t", 1, writes=(left,), arguments=(NULL,), step="s")
    event = TaskChanged("a", "failed", Task("t", "failed", "a", 1, 1, 0.0, goal="Kim", reason="Kim"))
    assert (blanked(event).record.goal, blanked(event).record.reason, blanked(event).reason) == (ERASED, ERASED, "")
    assert blanked(event, quotes_only=True).record == msgspec.structs.replace(event.record, reason=ERASED)
