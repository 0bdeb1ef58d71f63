"""The checks that every command of a turn or a task begins with: is it still the caller's to act on?"""

from epochboard.schemas import limits
from epochboard.schemas.commands import Commit, Held, TurnCommand
from epochboard.schemas.fingerprints import keyed
from epochboard.schemas.records import Task
from epochboard.schemas.refusals import Refusal, RefusalError, invalid, refuse
from epochboard.server.core.authority.grants import need_owner
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.state import Turn

MAX_SUBJECTS = 100


def named_task(d: Decision, id: str) -> Task:
    task = d.state.tasks.get(id) or d.find(Task, id)
    if task is None:
        raise invalid(f"There is no task {id[:200]!r}. `epochboard tasks` shows those there are.")
    need_owner(d, task)
    return task


def cancelled(task: Task) -> RefusalError:
    return refuse("TaskCancelled", f"Task {task.id!r} was cancelled ({task.reason}). Do the work under a new id.")


def forgotten(what: str) -> RefusalError:
    return refuse("Forgotten", f"{what} something that has since been forgotten. Start afresh, without it.")


def held_task(d: Decision, held: Held, *, closing: bool = False) -> Task:
    task = named_task(d, held.id)
    if task.state == "cancelled":
        raise cancelled(task)
    if task.state == "invalidated" and task.fence == held.fence:
        message = f"Task {task.id!r} lost a commit to a retraction ({task.reason}). Open it again to resume."
        raise RefusalError(Refusal("TaskInvalidated", message, hopeless=True))
    if task.state != "running" or task.fence != held.fence:
        now = "another holder has it" if task.state == "running" else f"it is {task.state}"
        why = f" ({task.reason})" if task.reason else ""
        raise refuse("Fenced", f"This process no longer holds task {task.id!r}: {now}{why}. Nothing was changed.")
    if task.forgot and not closing:
        raise forgotten(f"Task {task.id!r} read")
    return task


def own_turn(d: Decision, id: str) -> Turn | None:
    turn = d.state.turns.get(id)
    if turn is not None and turn.agent != d.caller.agent:
        raise refuse("Forbidden", f"Turn {id} is another agent's.")
    return turn


def enter(d: Decision, c: TurnCommand) -> tuple[Turn | None, Task | None]:
    """The turn, or None if this command opens it; and its task."""
    task = held_task(d, c.task) if c.task else None
    turn = own_turn(d, c.turn)
    if turn is None:
        if c.known or _has_ended(d, c):
            raise expired()
        limits.check_name(c.turn, "a turn")
        if (count := len(d.state.index.turns_of.get(d.caller.agent, ()))) >= d.state.settings.max_turns:
            message = f"Agent {d.caller.agent!r} has {count} open turns, which is the limit. Commit or abort some."
            raise RefusalError(Refusal("Overloaded", message, retry_after=1.0))
    elif c.known is not True and 0 < c.known < turn.opened:
        # A call that was sent before the first answer came has opened it again, without its earlier reads.
        raise expired()
    elif turn.task != (task.id if task else ""):
        raise invalid("A turn stays in the task that it began in.")
    elif turn.forgot:
        raise forgotten("This turn read")
    elif task is not None and turn.opened < task.began:
        raise refuse("Fenced", f"The turn belongs to an earlier attempt of task {task.id!r}. Start a new turn.")
    return turn, task


def _has_ended(d: Decision, c: TurnCommand) -> bool:
    if d.endings.came_after(d.caller.session, c.turn, d.caller.seq):
        return True
    # A client of protocol 1 cannot say since when it knows a turn, so it may not open one a second time.
    return d.caller.protocol == 1 and type(c) is not Commit and was_aborted(d, c.turn)


def was_aborted(d: Decision, turn: str) -> bool:
    return d.history.last_linked("aborted", turn) is not None


def expired() -> RefusalError:
    return refuse(
        "TurnExpired",
        "The turn is no longer open: it ended, grew too old, or its client fell silent or lost a grant. "
        "Nothing more of it was applied. Start a new turn.",
    )


def with_subject(d: Decision, subjects: tuple[str, ...], subject: str) -> tuple[str, ...]:
    """Keyed hashes of subjects, with that of one more."""
    if subject:
        limits.check_key(subject, "subject")
        subjects += (keyed(d.state.secret, "subject", subject),)
    if len(subjects := tuple(dict.fromkeys(subjects))) > MAX_SUBJECTS:
        raise invalid(f"A task has at most {MAX_SUBJECTS} subjects, with those of its ancestors and earlier holders.")
    return subjects
