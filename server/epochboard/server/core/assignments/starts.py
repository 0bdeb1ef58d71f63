"""Started tasks. A start makes a suspended task that nobody has held yet, and an assignment that has it run.

It is no child of the task that started it, and outlives that one. But it keeps that one's bounds: its narrowed grants,
budgets, taint and subjects.
"""

from typing import NamedTuple

from msgspec.structs import replace

from epochboard.schemas import assignments, commands, large, limits
from epochboard.schemas.base import Done, Json
from epochboard.schemas.events import AssignmentChanged, Committed, WasRead
from epochboard.schemas.fingerprints import digest
from epochboard.schemas.records import Assignment, Task
from epochboard.schemas.refusals import Refusal, compacted, invalid, refuse
from epochboard.server.core.assignments import handing
from epochboard.server.core.authority import grants
from epochboard.server.core.authority.ownership import cancelled, with_subject
from epochboard.server.core.effects import lifecycle, workers
from epochboard.server.core.model.decision import Decision, topic
from epochboard.server.core.model.wakeups import NotYet, Topic, Wait
from epochboard.server.core.tasks import closing, opening


class Planned(NamedTuple):
    starting: commands.Starting
    arguments: Json
    earlier: Task | None
    """One with its id whose start was retracted."""


def plan(d: Decision, c: commands.Commit, starter: Task | None, event: Committed) -> tuple[list[Planned], Committed]:
    """The new starts. A commit that repeats one that is unfinished rests on the commit that made it."""
    new: dict[str, Planned] = {}
    parents = event.parents
    for each in c.starts:
        id, arguments = each.task.id, limits.canonical(each.args, f"arguments object of {each.handler[:80]}")
        grants.need_call(d, starter, each.handler)
        opening.check(each.task)
        opening.account(d, each.task.account)
        opening.check_budget(d, each.task, starter.budgets if starter else ())
        with_subject(d, event.subjects, each.task.subject)
        if each.task.parent is not None or large.start_of(arguments, 1) != "{":
            raise invalid("A started task has no parent, and its arguments are one object.")
        task, assignment = d.find(Task, id), d.find(Assignment, assignments.of_task(id))
        if id in new:
            same = (new[id].starting.handler, digest(new[id].arguments)) == (each.handler, digest(arguments))
        elif task is None or (task.started and task.state == "cancelled" and d.history.retracted_at(task.started)):
            if task is not None:
                grants.need_owner(d, task)
            new[id], same = Planned(each, arguments, task), True
        else:
            # Once it is erased, its arguments can no longer be compared.
            same = bool(
                assignment and assignment.handler == each.handler and assignment.digest in ("", digest(arguments))
            )
            parents += (task.started,) if same and assignment and assignment.live else ()
        if not same:
            raise refuse("KeyReused", f"Task {id!r} exists, with another function or other arguments. Use another id.")
    return list(new.values()), replace(event, parents=tuple(dict.fromkeys(parents)))


def carry_out(d: Decision, planned: list[Planned], starter: Task | None, epoch: int, event: Committed) -> None:
    for starting, arguments, earlier in planned:
        c, agent = starting.task, d.caller.agent
        task = Task(c.id, "suspended", agent, earlier.attempt if earlier else 0, 0, d.now, c.goal, began=d.next_epoch)
        task = replace(
            task,
            delegates=tuple(dict.fromkeys((*c.delegates, *((starter.agent, *starter.delegates) if starter else ())))),
            deadline=c.deadline,
            priority=c.priority or (starter.priority if starter else "normal"),
            allow=(*(starter.allow if starter else ()), *((c.allow,) if c.allow else ())),
            budgets=opening.budgets_of(d, c, starter.budgets if starter else ()),
            max_children=c.max_children,
            max_depth=c.max_depth,
            max_attempts=c.max_attempts,
            taint=event.taint,
            subjects=with_subject(d, event.subjects, c.subject),
            started=epoch,
            metadata=c.metadata,
            cause=epoch if event.cause else 0,
            ended=d.now,
        )
        d.save(task, "opened")
        made = Assignment(assignments.of_task(c.id), "waiting", "task", starting.handler, agent, d.now, epoch)
        made = replace(made, task=c.id, priority=task.priority, digest=digest(arguments), value_at=d.next_epoch)
        d.emit(AssignmentChanged(agent, "queued", made, value=arguments))


def close(d: Decision, c: commands.CloseTask) -> Done:
    """Closes any task. A started one's result is logged with its completion."""
    assignment = d.state.assignments.get(assignments.of_task(c.task.id)) if c.how == "complete" else None
    if assignment is None:
        return closing.close(d, c)
    result = limits.canonical(c.result, "task's result")
    closing.close(d, c)
    if (asked := d.state.obligations.get(assignment.obligation)) is not None:
        lifecycle.close(d, asked, "its task has completed")
    done = replace(assignment, state="done", worker="", obligation="", reason="", value_at=d.next_epoch)
    d.emit(AssignmentChanged(d.caller.agent, "done", done, value=result))
    workers.slot_freed(d, assignment.worker)
    return Done(d.state.epoch)


def examine(d: Decision, assignment: Assignment) -> Wait | None:
    task = d.get(Task, assignment.task)
    if task.state != "cancelled" and (task.erased or d.history.retracted_at(task.started)):
        retracted = d.history.retracted_at(task.started)
        closing.call_off(d, task, "the commit that started it was retracted" if retracted else "its data was erased")
        task = d.get(Task, task.id)
    if task.state == "cancelled":
        handing.end(d, assignment, "dropped", f"it was cancelled: {task.reason}")
    elif (wait := _next_move(d, assignment, task)) is not None:
        wait.topics = [*wait.topics, topic(task), ("commit", str(task.started))]
        return wait
    return None


def _next_move(d: Decision, assignment: Assignment, task: Task) -> Wait | None:
    if assignment.state == "running":
        return handing.watch_worker(d, assignment)
    if assignment.state == "failed" or task.state == "running":
        return Wait()
    # One that lost a commit while it waited may no longer have anything to wait for.
    if task.state != "invalidated" and (wait := awaited(d, assignment)):
        return wait
    chosen = handing.choose(d, assignment)
    if isinstance(chosen, Wait):
        return chosen
    if chosen.agent not in (task.agent, *task.delegates):
        d.save(replace(task, delegates=(*task.delegates, chosen.agent)), "assigned")
    handing.send(d, assignment, chosen)
    return None


def awaited(d: Decision, assignment: Assignment) -> Wait | None:
    """None once it may go on."""
    topics: list[Topic] = []
    if assignment.awaits_key:
        cell = d.state.cells.get(assignment.awaits_key)
        if cell is not None and cell.value is not None:
            return None
        topics.append(("key", assignment.awaits_key))
    if assignment.awaits_effect:
        effect = d.state.effects.get(assignment.awaits_effect)
        if effect is None or not (effect.unsettled or lifecycle.in_doubt(d, effect)):
            return None
        if effect.attended and effect.obstacle == "worker":
            return None
        topics += lifecycle.topics(effect)
    if assignment.awaits_task:
        other = d.state.assignments.get(assignments.of_task(assignment.awaits_task))
        if other is None or other.state == "failed":
            return None
        topics.append(topic(other))
    if assignment.due > d.now or (topics and not assignment.due):
        return Wait(topics, assignment.due or None)
    return None


def _started(d: Decision, id: str) -> tuple[Assignment, Task]:
    assignment = d.find(Assignment, id)
    if assignment is None and d.history.horizon:
        raise compacted(d.history.horizon, "That result, if its task was started at all,")
    if assignment is None or assignment.kind != "task":
        raise invalid("No task with that id was started. A start counts once its turn has committed.")
    task = d.get(Task, assignment.task)
    # Starting it again would give the same task, so the call grant shows no more.
    if not d.caller.grants.calls(assignment.handler):
        grants.need_owner(d, task)
    return assignment, task


def await_started(d: Decision, q: assignments.AwaitStarted) -> assignments.Ended | NotYet:
    assignment, task = _started(d, assignments.of_task(q.task))
    refusal = None
    if task.state == "cancelled":
        refusal = cancelled(task).refusal
    elif task.erased:
        refusal = Refusal("Forgotten", f"The data of task {task.id!r} has been erased.", hopeless=True)
    elif assignment.state == "failed":
        asked = f"A person can `retry` or `waive` {assignment.obligation}."
        refusal = Refusal("TaskFailed", f"Task {task.id!r} failed: {lifecycle.clause(assignment.reason)}. {asked}")
    elif assignment.state == "done" and task.state != "completed":
        message = f"Task {task.id!r} completed, but its result no longer holds ({task.reason})."
        refusal = Refusal("CausalCascade", message, hopeless=True)
    elif assignment.state == "done":
        return assignments.Ended(True, workers.value_of(d, assignment))
    if refusal is not None:
        return assignments.Ended(True, refusal=refusal)
    return NotYet(assignments.Ended(False, doing=_doing(d, assignment)), [topic(assignment)])


def _doing(d: Decision, assignment: Assignment) -> str:
    if assignment.state == "running":
        return "it is running"
    if assignment.awaits_task:
        return f"it waits for the task {assignment.awaits_task!r}"
    if assignment.awaits_key or assignment.awaits_effect:
        return f"it waits for {assignment.awaits_effect or 'a key'}"
    if assignment.due > d.now:
        return f"it {'wakes' if assignment.paused else 'is tried again'} in {assignment.due - d.now:.0f} s"
    return f"it waits for a worker that serves {assignment.handler!r}"


def receive(d: Decision, c: assignments.Receive) -> assignments.Received:
    """Whoever is shown a task's result has its taint, and rests on its commits."""
    _, task = _started(d, c.assignment)
    parents = (task.head,) if task.head and not d.history.retracted_at(task.head) else ()
    read = WasRead(d.caller.agent, c.turn, d.caller.session, (), d.caller.seq, c.task.id if c.task else "", task.taint)
    at = d.emit(replace(read, rests_on=d.state.unfinished(task.rests_on), parents=parents, assignment=c.assignment))
    return assignments.Received(at=at)
