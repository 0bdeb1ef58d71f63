"""A commit is all or nothing. Accepted turns are strictly serializable in epoch order.

The phases, in the order of their refusals: the caller's ownership and grants; anomalies; others' intents; the
writes and effects themselves. Only when all have passed is anything emitted.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from epochboard.schemas import commands, limits
from epochboard.schemas.base import NULL
from epochboard.schemas.events import Anomaly, Committed
from epochboard.schemas.footprints import Cause, Claim
from epochboard.schemas.records import Effect, Task
from epochboard.schemas.refusals import Refusal, RefusalError, invalid
from epochboard.server.core.assignments import handing, starts, triggers
from epochboard.server.core.authority.ownership import enter, forgotten, with_subject
from epochboard.server.core.effects import places, staging
from epochboard.server.core.keys import derived, groups, watches, writes
from epochboard.server.core.keys.staleness import Finding
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.state import Turn
from epochboard.server.core.tasks import opening
from epochboard.server.core.turns import causes, conflicts, intents, tentative

_UNOPENED = Turn("", "", 0, 0, 0.0)
_UNCAUSED = causes.Descent()


def commit(d: Decision, c: commands.Commit) -> commands.Outcome | Refusal:
    turn, task = enter(d, c)
    task_id = task.id if task else ""
    puts = writes.authorize(d, turn, task, c.writes)
    used = staging.tools_used(d, c, task) if c.effects or c.planned else {}
    cursor = watches.cursor_moved_by(d, c.cause) if c.cause and c.cause.cursor else None
    checkout = tentative.applied(d, c, c.tentative) if c.tentative else None
    handled = triggers.handled_by(d, c, c.handles, turn) if c.handles else None
    inherited = task.subjects if task else triggers.subjects_of(d, handled) if handled else ()
    subjects = _subjects(d, c, turn, inherited) if c.subject or inherited else ()
    if task is not None and task.cause and c.cause is None and (c.writes or c.starts):
        c = replace(c, cause=Cause(task.cause))
    if c.step or c.call:
        _check_step(d, c, task)

    findings = conflicts.judge(d, turn, puts, used, {each.tool for each in c.effects if each.attended} if used else ())
    descent = causes.descent_of(d, c.cause) if c.cause else _UNCAUSED
    if descent.chain and (cycle := causes.cycle(d, descent, c.max_loops)):
        findings.insert(0, cycle)
    refused = conflicts.verdict(d, findings) if findings else None
    if refused is None and turn is not None and turn.rewrite:
        refused = conflicts.unrepaired(d, turn, c.writes)
    if refused is not None:
        if refused.code == "CausalCycle":
            causes.tell_of_runaway(d, descent, c.max_loops)
        return conflicts.refuse_turn(d, c.turn, task_id, refused)
    if task is not None and (doubt := places.doubt(d, c, task)):
        return doubt

    if d.state.index.reserved.turns and intents.blocks(d.state, c.turn, task_id, (w.key for w in c.writes)):
        intents.enqueue(d, c.turn, task_id, _claim(d, c, turn or _UNOPENED, task_id, puts))
        return commands.Outcome(0)

    event = _event(d, c, turn or _UNOPENED, task, findings, descent, used)
    if subjects:
        event = replace(event, subjects=subjects)
    started, event = starts.plan(d, c, task, event) if c.starts else ([], event)
    try:
        plan = staging.plan(d, c, task, event) if c.effects or c.handed else None
    except RefusalError as error:
        holder = d.find(Effect, error.refusal.effect) if error.refusal.code == "KeyReused" else None
        if task is None or holder is None or holder.key:
            raise
        return places.tell(d, task, error.refusal)
    if plan is not None:
        event = plan.commit
    if c.writes:
        stale = turn is not None and derived.born_stale(d.state, turn, c.writes, findings)
        event = replace(event, writes=writes.resolve(d, c.writes, event.reads, event.taint, event.rests_on, stale))

    claimed = turn is not None and turn.claim is not None
    epoch = d.emit(event)
    d.endings.note(d.caller.session, c.turn, d.caller.seq)
    if c.step:
        d.attempts.use(task_id, c.step)
    effects = staging.carry_out(d, plan) if plan else ()
    if started:
        starts.carry_out(d, started, task, epoch, event)
    if checkout is not None:
        d.save(replace(checkout, commit=epoch), "applied")
    if handled is not None:
        handing.end(d, replace(handled, value_at=epoch), "done")
    if cursor is not None:
        d.save(cursor, "moved")
    derived.keys_changed(d, event.writes)
    if d.state.tasks:
        groups.after_writing(d, event.writes, task_id)
    if claimed:
        intents.advance(d)
    return commands.Outcome(epoch, effects)


def _claim(d: Decision, c: commands.Commit, turn: Turn, task_id: str, puts: Iterable[str]) -> Claim:
    """What a commit queues for. Appends and increments commute, so a key that nobody has reserved stays free."""
    needed = {*puts, *(turn.claim.exclusive if turn.claim else ())}
    keys = dict.fromkeys(write.key for write in c.writes)
    return Claim(tuple(key for key in keys if key in needed or intents.blocks(d.state, c.turn, task_id, [key])))


def _subjects(d: Decision, c: commands.Commit, turn: Turn | None, inherited: tuple[str, ...]) -> tuple[str, ...]:
    subjects = with_subject(d, inherited, c.subject)
    if turn and any(each.subject in subjects and 0 < turn.start < each.epoch for each in d.state.barriers):
        raise forgotten("This turn started before its subject was erased, and may hold")
    return subjects


def _check_step(d: Decision, c: commands.Commit, task: Task | None) -> None:
    if task is None:
        raise invalid("Only a task has named turns and calls.")
    if c.step:
        limits.check_key(c.step, "turn's name")
        if epoch := opening.surviving_step(d, task, c.step):
            raise invalid(f"Task {task.id!r} already committed a turn named {c.step!r}, at epoch {epoch}.")


def _event(
    d: Decision,
    c: commands.Commit,
    turn: Turn,
    task: Task | None,
    findings: list[Finding],
    descent: causes.Descent,
    used: dict[str, str],
) -> Committed:
    parents, taint, rests_on = turn.parents, turn.taint, turn.rests_on
    if task is not None:
        parents += (task.head,) if task.head else ()
        taint, rests_on = task.taint or taint, rests_on + task.rests_on + task.path
    # By position: past about fifteen keywords, Python builds a dict for the call.
    return Committed(
        d.caller.agent,
        c.turn,
        d.caller.session,
        tuple(turn.marks),
        (),
        turn.superseded,
        turn.start,
        round((d.now - turn.thinking_since) * 1e6) / 1e6 if turn.start else 0.0,
        tuple(dict.fromkeys(parents)) if parents else (),
        c.cause,
        descent.chain,
        task.id if task else "",
        c.call,
        c.step,
        limits.canonical(c.result, "turn's result") if c.step else NULL,
        (),
        used,
        taint,
        rests_on and d.state.unfinished(rests_on),
        tuple(Anomaly(finding.code, finding.changes) for finding in findings) if findings else (),
        c.max_loops,
        descent.root,
        descent.reaction,
        searches=turn.searches,
        tentative=c.tentative,
        trace=c.trace and limits.checked_trace(c.trace),
    )
