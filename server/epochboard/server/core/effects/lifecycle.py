"""The life of an effect. Every change of state goes through `advance`, which keeps budgets and queues in step."""

from typing import Any, Literal

from msgspec.structs import replace

from epochboard.schemas.archive import MOVES_FRONTIER
from epochboard.schemas.base import NULL, Json
from epochboard.schemas.events import EffectChanged
from epochboard.schemas.fingerprints import erased_key
from epochboard.schemas.records import (
    Approval,
    Concern,
    Effect,
    EffectState,
    Obligation,
    ObligationKind,
    ObligationState,
    Task,
)
from epochboard.schemas.refusals import Code, invalid
from epochboard.server.core.authority import budgets
from epochboard.server.core.effects import contracts, workers
from epochboard.server.core.keys import derived
from epochboard.server.core.model import horizon
from epochboard.server.core.model.decision import Decision, topic
from epochboard.server.core.model.state import BrokenInvariant
from epochboard.server.core.model.wakeups import Topic

TRANSITIONS: dict[EffectState, tuple[EffectState, ...]] = {
    # The moves to `done` from waiting, failed and dropped are late reports that contradict the record.
    # From waiting to unknown goes an interrupted call that the gate does not let go on.
    "waiting": ("dispatched", "dropped", "done", "unknown"),
    "dispatched": ("done", "failed", "unknown", "waiting"),
    "unknown": ("done", "failed", "waiting"),
    "done": ("undoing", "undone", "invalidated"),
    "undoing": ("undone", "done"),
    "failed": ("done",),
    "dropped": ("done",),
    "undone": (),
    "invalidated": (),
}


def column(effect: Effect) -> budgets.Column | None:
    """Where its cost counts. An undo gives nothing back: the board cannot know what a refund returned."""
    if effect.happened:
        return "spent"
    if effect.state == "unknown":
        return "unknown"
    return "held" if effect.unsettled else None


def advance(
    d: Decision, old: Effect, state: EffectState, why: str = "", result: Json | None = None, **fields: Any
) -> Effect:
    if state not in TRANSITIONS[old.state]:
        raise BrokenInvariant(f"{old.id} cannot go from {old.state} to {state}")
    fields = {"state": state, "waiting_for": "", "obstacle": None, "reason": why, "code": None, **fields}
    if result is not None:
        fields["result_at"] = d.next_epoch
    if old.interrupted or old.resumable:
        fields = fields if state in ("waiting", "dispatched") else {"interrupted": False, "resumable": False} | fields
    new = replace(old, **fields)
    if not new.unsettled and old.state != "undoing":
        new = replace(new, ended=d.now)
    d.emit(EffectChanged(d.caller.agent, state, new, why, NULL if result is None else result))
    if new.budgets:
        budgets.move(d, new.budgets, (column(old), new.cost), (column(new), new.cost))
    if old.state == "dispatched":
        workers.slot_freed(d, old.worker)
    for resource in new.resources:
        d.agenda.call_next(("order", resource))
        if state in MOVES_FRONTIER:
            derived.outside_changed(d, resource)
    return new


def happen(d: Decision, effect: Effect, result: Json, why: str = "") -> None:
    watch_until = d.now + effect.watch_basis if effect.watch_basis else effect.watch_until
    advance(d, effect, "done", why, result, watch_until=watch_until)
    taint_caller(d, effect)


def taint_caller(d: Decision, effect: Effect) -> None:
    """Even one that has ended: its code may still be waiting for the answer, and its parent goes on."""
    taint = result_taint(d, effect) if effect.task else ""
    if taint and (task := d.find(Task, effect.task)) and not task.taint:
        d.save(replace(task, taint=taint), "tainted", taint)


def fail(d: Decision, effect: Effect, why: str, interrupted: bool = False) -> None:
    """Its latest dispatch did not happen. If an earlier one is known to have, it is done all the same."""
    if effect.result_at:
        happen(d, effect, result_of(d, effect), f"an earlier dispatch happened; of the latest: {why}")
    else:
        advance(d, effect, "failed", why, code="EffectFailed", interrupted=interrupted)


def drop(d: Decision, effect: Effect, code: Code, why: str) -> None:
    if effect.interrupted:
        advance(d, effect, "unknown", f"it was interrupted, and cannot go on: {why}", interrupted=True)
        return
    advance(d, effect, "dropped", why, code=code)
    if not d.caller.agent:  # Whoever drops it by hand knows.
        tell_if_unheard(d, effect.id)
        tell_approver(d, effect, code, why)


def tell_approver(d: Decision, effect: Effect, code: Code, why: str) -> None:
    """Whoever approved it thinks that it is done. Whoever cancels or retracts is shown what that drops."""
    approval = approval_of(d, effect)
    if approval is None or not approval.decided_by or approval.state == "denied" or code == "KeyReused":
        return
    task = d.find(Task, effect.task) if effect.task else None
    if task is not None and (task.state == "completed" or task.cancelled_by):
        return
    if code == "CausalCascade" and d.history.event(effect.retracted).agent:
        return
    # It is no debt of the task, whose caller hears of the drop and may go on.
    why = f"{approval.decided_by} approved it, but it was dropped: {why}"
    ask(d, replace(effect, task=""), "dropped", why)


def tell_if_unheard(d: Decision, id: str) -> None:
    """A task that has completed thinks that its work is done, so a person must hear of what did not happen."""
    effect = d.get(Effect, id)
    task = d.find(Task, effect.task) if effect.task and not effect.happened else None
    if task is not None and task.state == "completed":
        what = "failed" if effect.state == "failed" else "was dropped"
        ask(d, effect, "dropped", f"it {what} after its task had completed: {effect.reason}")


def keyed(d: Decision, key: str) -> list[str]:
    """The effects that have had a business key, oldest first."""
    erased, ids = d.history.ids("key", erased_key(d.state.secret, key)), d.history.ids("key", key)
    return sorted({*erased, *ids}, key=lambda id: (d.get(Effect, id).commit, id)) if erased else ids


def namesakes(d: Decision, effect: Effect) -> list[Effect]:
    """The other effects that have had its key or position, latest first."""
    if not (effect.key or effect.position):
        return []
    ids = keyed(d, effect.key) if effect.key else d.history.ids("position", effect.position)
    return [d.get(Effect, id) for id in reversed(ids) if id != effect.id]


def result_taint(d: Decision, effect: Effect) -> str:
    for definition in contracts.both(d, effect):
        if definition.retrieves:
            return f"the result of {effect.id} ({effect.tool!r})"
    return ""


def oblige(d: Decision, effect: Effect, kind: ObligationKind, why: str, **fields: Any) -> Obligation:
    """Opens an obligation. If it is to be the effect's own, the caller saves that on the effect."""
    state: ObligationState = "escalated" if kind == "review" else "waiting"
    obligation = Obligation(f"obligation-{d.next_epoch}", state, kind, why, d.now, effect.id, effect.tool, effect.task)
    return d.save(replace(obligation, agent=effect.agent, **fields), "opened", why)


def ask(d: Decision, effect: Effect, concern: Concern, why: str) -> Obligation:
    return oblige(d, effect, "review", why, concern=concern)


def close(d: Decision, obligation: Obligation, why: str, *, waived: bool = False) -> None:
    state: Literal["waived", "settled"] = "waived" if waived else "settled"
    d.save(replace(obligation, state=state, waiting_for="", obstacle=None), state, why)
    if obligation.state == "running":
        workers.slot_freed(d, obligation.worker)


def release_obligation(d: Decision, effect: Effect, why: str, *, waived: bool = False) -> Effect:
    """Closes the effect's own obligation. The caller saves the effect that this returns."""
    if effect.obligation:
        close(d, d.state.obligations[effect.obligation], why, waived=waived)
    return replace(effect, obligation="")


def named(d: Decision, name: str) -> Effect:
    """By id, business key, alias, or the id of one of its obligations."""
    if effect := d.state.effects.get(name) or d.history.record(Effect, name):
        return effect
    if (obligation := d.find(Obligation, name)) and obligation.effect:
        return d.get(Effect, obligation.effect)
    if with_key := [d.get(Effect, id) for id in reversed(keyed(d, name))]:
        return next(filter(in_force, with_key), with_key[0])
    if link := d.history.last_linked("alias", name):
        return d.get(Effect, link[1])
    horizon.need_record(d.history, name)
    raise invalid(f"No effect has the id, key or alias {name[:200]!r}. `epochboard effects` shows those there are.")


def in_force(effect: Effect) -> bool:
    """It has happened and stands, or may yet happen. Any other effect has freed its key."""
    return effect.unsettled or effect.state == "done"


def arguments(d: Decision, effect: Effect) -> Json:
    return d.history.commit(effect.commit).arguments[effect.index]


def result_of(d: Decision, effect: Effect) -> Json:
    event = d.history.event(effect.result_at) if effect.result_at else None
    return event.result if isinstance(event, EffectChanged) else NULL


def topics(effect: Effect) -> list[Topic]:
    return [topic(effect), ("Obligation", effect.obligation)] if effect.obligation else [topic(effect)]


def stuck(d: Decision, effect: Effect) -> str:
    """What a person must decide before the effect can go on. An approval is not this: one is expected."""
    obligation = d.state.obligations.get(effect.obligation)
    return f"{obligation.id}: {obligation.reason}" if obligation and obligation.state == "escalated" else ""


def may_resume(d: Decision, effect: Effect) -> bool:
    """An interrupted call is left to its caller for as long as that may come back for it."""
    if not effect.resumable or effect.fate is not None:
        return False
    task = d.find(Task, effect.task) if effect.task else None
    return task is not None and task.state not in ("completed", "failed", "cancelled")


def in_doubt(d: Decision, effect: Effect) -> bool:
    """It happened, and whether it will stand is still open."""
    doomed = effect.fate is not None or (effect.retracted > 0 and bool(effect.obligation))
    return effect.state == "undoing" or (effect.state == "done" and doomed)


def key_blocked(d: Decision, effect: Effect) -> bool:
    """Whether a caller with this effect's key must wait to learn if the key is free."""
    return in_doubt(d, effect) or (effect.unsettled and effect.fate is not None)


def approval_of(d: Decision, effect: Effect) -> Approval | None:
    return d.find(Approval, effect.approval) if effect.approval else None


def clause(reason: str) -> str:
    """A reason that a sentence goes on from. Tools and people often end theirs with a full stop."""
    return reason.rstrip(". \n")
