"""What needs a person, and the commands that would mend it. It follows from the state and the time."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache

from epochboard.schemas import repairs, waiting_for
from epochboard.schemas.assignments import of_task
from epochboard.schemas.queries import Attention
from epochboard.schemas.records import Approval, Effect, Erasure, Obligation, Task
from epochboard.schemas.waiting_for import caller_of
from epochboard.server.core.assignments import either_kind
from epochboard.server.core.effects import contracts, obligations, workers
from epochboard.server.core.model.decision import Decision

ABANDONED_AFTER = 60.0
"""Seconds that a suspended task may delay others' effects before it is named. A restart takes less."""

UNRESUMED = 300.0
"""How long an interrupted call is left to its caller alone, in seconds."""


def needing_a_person(d: Decision) -> list[Attention]:
    return sorted(_items(d), key=lambda each: (each.since, each.id))


def next_ripening(d: Decision) -> float | None:
    """When something may next come to need a person with no event to mark it."""
    state = d.state
    left = [task.ended for task in state.tasks.values() if task.state == "suspended"]
    times = [ended + seconds for ended in left for seconds in (ABANDONED_AFTER, UNRESUMED)]
    waiting = (each for each in state.assignments.values() if each.state == "waiting")
    times += [max(each.created, each.due) + either_kind.UNSERVED_AFTER for each in waiting]
    times += map(either_kind.hangs_at, state.assignments.values())
    times += [each.created + state.settings.erase_within for each in state.table(Erasure).values()]
    return min((time for time in times if d.now < time < math.inf), default=None)


def _items(d: Decision) -> Iterator[Attention]:
    state = d.state
    for each in state.obligations.values():
        if each.concern in ("runaway", "unwritten") or (each.concern == "handler" and not each.task):
            yield Attention(each.id, each.kind, each.created, each.reason, _answers(d, each), version=each.version)
        elif each.state == "escalated":
            reason = (
                f"{each.effect} ({each.tool}): {each.reason}" if each.effect else f"task {each.task}: {each.reason}"
            )
            commands = _answers(d, each)
            yield Attention(each.id, each.kind, each.created, reason, commands, each.effect, each.task, each.version)
        elif each.state == "waiting" and obligations.unserved(d, each):
            reason = f"its {each.kind} of {each.effect} has no worker that serves {each.tool!r}"
            yield Attention(each.id, "worker", each.created, reason, [["worker", "MODULE"]], each.effect, each.task)
    for effect in state.effects.values():
        tool = state.tools.get(effect.tool)
        wants_worker = effect.obstacle in ("worker", "registration")
        if effect.attended and effect.obstacle == "worker":
            yield from _unattended(d, effect)
        elif wants_worker and not (tool and workers.serving(state, tool.id, contracts.of(state, effect))):
            commands = [["worker", "MODULE"], ["undo", effect.id]]
            reason = f"no worker serves {effect.tool!r} as it is registered"
            if contracts.superseded(state, effect):
                reason = (
                    f"{effect.tool!r} has changed since this {'approved ' * bool(effect.approval)}call, and no worker "
                    "serves it as it was: start one with the earlier code, or drop the call and make it anew"
                )
            yield Attention(
                effect.id, "worker", effect.created, reason, commands, effect.id, effect.task, effect.version
            )
        if effect.state == "unknown" and effect.resumable and not effect.obligation:
            yield from _unresumed(d, effect)
    for asked in state.table(Approval).values():
        if asked.state == "pending":
            reason = f"{asked.agent} asks to call {asked.tool!r}" + (
                f", after reading {asked.taint}" if asked.taint else ""
            )
            commands = [["approve", asked.id], ["deny", asked.id]]
            yield Attention(
                asked.id, "approval", asked.created, reason, commands, asked.effect, asked.task, asked.version
            )
    for erasure in state.table(Erasure).values():
        if (due := erasure.created + state.settings.erase_within) <= d.now:
            reason = f"it is past erase_within, and waits for {waiting_for.of_erasure(erasure)}"
            yield Attention(erasure.id, "erasure", due, reason, [["erasures"]])
    yield from either_kind.unserved(d)
    yield from either_kind.stalled(d)
    delayed = _delayed(d)
    for task in state.tasks.values():
        if troubles := list(_troubles(d, task, delayed[task.id])):
            commands = [["cancel", task.id, "--rollback"], ["cancel", task.id, "--keep"]]
            since, reason = task.ended or task.created, "; also, ".join(troubles)
            yield Attention(task.id, "task", since, reason, commands, task=task.id, version=task.version)


def _troubles(d: Decision, task: Task, delayed: int) -> Iterator[str]:
    if task.state == "invalidated" and of_task(task.id) not in d.state.assignments:
        yield f"it lost a commit ({task.reason}); run it again to resume, or cancel it"
    elif task.state in ("running", "suspended"):
        if 0 < task.misplaced == task.fence:
            yield "a call with no key does not fit those that it made before; such calls need a key= each"
        allowed = min(task.max_attempts or d.state.settings.max_attempts, d.state.settings.max_attempts)
        if task.crashes and task.attempt - 1 + task.crashes >= allowed:
            yield f"its holder keeps dying (crashes: {task.crashes}, max_attempts: {allowed}); mend it, or cancel it"
        if delayed:
            yield (
                f"nobody is running it, and others' deferred effects rest on what it wrote (waiting: {delayed}); "
                "run it again, or cancel it: --keep lets them leave, and --rollback drops them"
            )


def _delayed(d: Decision) -> Counter[str]:
    """For each task that has been left suspended, how many effects of other task trees wait for it to end."""
    tasks = d.state.tasks
    left = {id for id, task in tasks.items() if task.state == "suspended" and task.ended + ABANDONED_AFTER <= d.now}
    # Ending a parent ends its children, so only the parent is named.
    left = {id for id in left if left.isdisjoint(tasks[id].ancestors)}
    counts: Counter[str] = Counter()
    among = cache(lambda rests_on: left.intersection(d.state.tasks_in(rests_on)))
    for effect in d.state.effects.values() if left else ():
        waits = not effect.released if effect.state == "waiting" else effect.state == "done" and effect.unconfirmed
        if waits and (awaited := among(effect.rests_on)):
            root = d.get(Task, effect.task).path[0] if effect.task else ""
            counts.update(id for id in awaited if tasks[id].path[0] != root)
    return counts


def _unattended(d: Decision, effect: Effect) -> Iterator[Attention]:
    """A caller that still runs its task is about to take the effect."""
    task = d.state.tasks.get(effect.task)
    if task is None or task.state != "running":
        ready = "is approved" if effect.approval else "is ready"
        reason = f"{effect.id} ({effect.tool}) {ready}, and runs only in its caller: resume {caller_of(effect)}"
        commands = [["undo", effect.id]]
        yield Attention(effect.id, "worker", effect.created, reason, commands, effect.id, effect.task, effect.version)


def _unresumed(d: Decision, effect: Effect) -> Iterator[Attention]:
    """It may still be resumed, however late, so nothing about it changes. But others may be waiting behind it."""
    task = d.state.tasks.get(effect.task)
    if task is not None and task.state == "suspended" and task.ended + UNRESUMED <= d.now:
        reason = (
            f"{effect.id} ({effect.tool}) was interrupted, may have acted first, and keeps its key, cost and "
            f"resources; resume {caller_of(effect)}, or say what happened"
        )
        commands = [["resolve", effect.id, "--happened"], ["resolve", effect.id, "--not-happened"]]
        yield Attention(effect.id, "reconcile", task.ended, reason, commands, effect.id, task.id, effect.version)


def _answers(d: Decision, obligation: Obligation) -> list[list[str]]:
    effect = d.get(Effect, obligation.effect) if obligation.effect else None
    if effect is not None and obligation.kind == "reconcile":
        definition = obligations.definition_of(d, effect)
        retry = [["retry", obligation.id]] if definition.idempotent or definition.reconcile else []
        return [["resolve", effect.id, "--happened"], ["resolve", effect.id, "--not-happened"], *retry]
    own = d.state.obligations.get(effect.obligation) if effect else None
    running = own is not None and own.state == "running"
    return [[act, obligation.id] for act in repairs.acts_for(obligation, effect) if not (running and act == "undo")]
