"""Effects enter the log with their turn's commit, before anything runs. Here each gets its identity.

The same key with the same arguments is the same effect. The same key with others is refused.
"""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from epochboard.schemas import commands, limits
from epochboard.schemas.amounts import total
from epochboard.schemas.arguments import same
from epochboard.schemas.base import NULL, Json
from epochboard.schemas.events import Committed, Retracted
from epochboard.schemas.fingerprints import digest
from epochboard.schemas.footprints import Mark
from epochboard.schemas.records import Definition, Effect, Task
from epochboard.schemas.refusals import Refusal, RefusalError, invalid
from epochboard.server.core.authority import budgets, grants
from epochboard.server.core.effects import contracts, lifecycle, registry
from epochboard.server.core.effects.effort import Effort
from epochboard.server.core.keys.staleness import changed_basis
from epochboard.server.core.model import task_tree
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.prefixes import Reads

MAX_EFFECTS = 1000
MAX_BASES = 400_000
"""The reads that a commit's effects rest on, summed over the effects. Each effect logs its own."""
_NO_READS = Reads(())


@dataclass
class Plan:
    commit: Committed
    ids: list[str] = field(default_factory=list)
    new: list[Effect] = field(default_factory=list)
    adopted: list[Effect] = field(default_factory=list)


def tools_used(d: Decision, c: commands.Commit, task: Task | None) -> dict[str, str]:
    used = dict(c.planned)
    for staging in c.effects:
        name, own, other = staging.tool, staging.fingerprint, used.get(staging.tool, "")
        if own and other and own != other:
            if contracts.named(d.state, name, own) != contracts.named(d.state, name, other):
                raise invalid(f"One turn cannot use two definitions of the tool {name[:200]!r}.")
            # One is the other's contract, and pins less.
            own = other if own == contracts.named(d.state, name, own) else own
        used[name] = own or other
    for tool in used:
        grants.need_call(d, task, tool)
    return used


def plan(d: Decision, c: commands.Commit, task: Task | None, commit: Committed) -> Plan:
    """Checks everything and emits nothing."""
    if len(c.effects) > MAX_EFFECTS:
        raise invalid(f"A turn stages at most {MAX_EFFECTS} effects; this one has {len(c.effects)}.")
    result = Plan(commit)
    handed: set[str] = set()
    if c.handed:
        awaited = [_handed(d, id, task) for id in dict.fromkeys(c.handed)]
        _depend(d, result, *awaited)
        handed.update(effect.id for effect in awaited)
    decided = _decided_on(d, c, task, commit.reads)
    arguments: list[Json] = []
    on_reads: list[int] = []
    ours: dict[str, Effect] = {}
    last: dict[bool, tuple[str, ...]] = {False: (), True: ()}
    """What the next effect must follow: among those that are deferred, and among those that are not."""
    effort = Effort()
    for index, staging in enumerate(c.effects):
        contract, definition = registry.bound(d, staging.tool, staging.fingerprint)
        args = _checked(staging, definition, effort)
        after = () if staging.parallel else last[False] + (last[True] if staging.deferred else ())
        effect = _effect(d, task, staging, contract, index, args, after, decided)
        identity = f"key {effect.key}" if effect.key else effect.position
        first = ours.get(identity) or _with_identity(d, effect, args, task)
        if first is None:
            result.new.append(effect)
            on_reads += (index,) * (staging.basis is None)
        else:
            if first.commit != d.next_epoch:
                handed.add(first.id)
            logged = arguments[first.index] if first.commit == d.next_epoch else None
            effect = _shared(d, result, effect, first, _repeats(d, effect, args, first, logged), own=identity in ours)
        arguments.append(args if first is None else NULL)
        result.ids.append(effect.id)
        if identity:
            ours[identity] = effect
        if not staging.parallel:
            # A shared effect keeps the place that it had, so it does not stand in for those before it here.
            kept_back = effect.deferred and not effect.released
            last[kept_back] = (effect.id,) if first is None else tuple(dict.fromkeys((*last[kept_back], effect.id)))
    if task is not None and task.budgets:
        budgets.admit(d, task.budgets, total(effect.cost for effect in result.new))
    result.commit = replace(
        result.commit, arguments=tuple(arguments), handed=tuple(sorted(handed)), on_reads=tuple(on_reads)
    )
    return result


def carry_out(d: Decision, plan: Plan) -> tuple[str, ...]:
    taint, rests_on = plan.commit.taint, plan.commit.rests_on
    for effect in plan.new:
        released = 0 if effect.deferred else d.next_epoch
        d.save(replace(effect, taint=taint, rests_on=rests_on, released=released), "staged")
        if effect.budgets:
            budgets.move(d, effect.budgets, (None, {}), ("held", effect.cost))
    for effect in plan.adopted:
        d.save(replace(effect, rests_on=rests_on), "adopted")
    for effect in (*plan.new, *plan.adopted):
        d.attempts.use(effect.task, effect.position)
    return tuple(plan.ids)


def _checked(staging: commands.Staging, definition: Definition | None, effort: Effort) -> Json:
    if staging.key:
        limits.check_key(staging.key, "business key")
    if len(staging.position) > 4 * limits.MAX_KEY_BYTES:
        raise invalid(f"An effect's position is at most {4 * limits.MAX_KEY_BYTES} characters.")
    if (branch := staging.branch) and len(branch.after + branch.strand + branch.origin) > 2 * limits.MAX_KEY_BYTES:
        raise invalid(f"An effect's branch is at most {2 * limits.MAX_KEY_BYTES} characters.")
    if staging.conversation:
        limits.check_prefix(staging.conversation, "conversation's id")
    for resource in staging.resources:
        limits.check_key(resource, "resource")
    if staging.cost:
        limits.check_amounts(staging.cost)
    if staging.watch_basis:
        limits.check_seconds(staging.watch_basis, "watch_basis", zero=True)
    args = limits.canonical(staging.args, "call's arguments")
    registry.check_arguments(definition, staging.tool, args, effort)
    return args


def _effect(
    d: Decision,
    task: Task | None,
    staging: commands.Staging,
    contract: str,
    index: int,
    args: Json,
    after: tuple[str, ...],
    decided: "_Decided",
) -> Effect:
    id = f"effect-{d.next_epoch}-{index}"
    return Effect(
        id,
        "waiting",
        staging.tool,
        contract,
        staging.key,
        d.caller.agent,
        d.next_epoch,
        index,
        digest(args),
        hashlib.sha256(f"{d.state.nonce} {id}".encode()).hexdigest()[:32],
        d.now,
        position=f"{task.id}\n{task.attempt}\n{staging.position}" if task and staging.position else "",
        branch=staging.branch,
        issued=d.caller.issued,
        session=d.caller.session,
        task=task.id if task else "",
        after=after,
        resources=tuple(dict.fromkeys(staging.resources)),
        cost=staging.cost,
        budgets=task.budgets if task and staging.cost else (),
        basis=_basis(d, task, staging, decided),
        watch_basis=staging.watch_basis,
        deferred=staging.deferred,
        attended=staging.attended,
        conversation=staging.conversation,
    )


class _Decided(NamedTuple):
    """The reads that a commit's effects were decided on, as of the commit that made them."""

    at: int
    reads: Reads
    basis: tuple[Mark, ...]


def _decided_on(d: Decision, c: commands.Commit, task: Task | None, reads: tuple[Mark, ...]) -> _Decided:
    at = d.next_epoch
    if c.call and task is not None and task.basis:
        reads, at = d.history.commit(task.basis).reads, task.basis
    count = [each.basis for each in c.effects].count(None)
    basis = tuple({replace(mark, at=at): None for mark in reads}) if count else ()
    if count * len(basis) > MAX_BASES:
        raise invalid(
            f"A turn's effects rest on at most {MAX_BASES} reads in all; these {count} rest on {len(basis)} each. "
            "Give each a basis= of the keys that it was decided on."
        )
    if task is not None and at != d.next_epoch and changed_basis(d, basis, task.id):
        basis = tuple(dict.fromkeys(_advanced(d, mark, task) for mark in basis))
    return _Decided(at, Reads(reads) if count < len(c.effects) else _NO_READS, basis)


def _basis(d: Decision, task: Task | None, staging: commands.Staging, decided: _Decided) -> tuple[Mark, ...]:
    if staging.basis is None:
        return decided.basis
    at, reads, basis = decided.at, decided.reads, []
    for name in dict.fromkeys(staging.basis):
        grants.need_read(d, task, name)
        if reads.observed(name):
            basis.append(Mark(name, at, "outside"))
        else:
            basis.append(Mark(name, at if any(reads.covering(name)) else d.next_epoch))
    return tuple(_advanced(d, mark, task) for mark in basis)


def _advanced(d: Decision, mark: Mark, task: Task | None) -> Mark:
    """A task's own writes advance its basis, and so does their retraction: else it could not resume."""
    if task is None or mark.space == "outside" or mark.at == d.next_epoch or not changed_basis(d, (mark,), task.id):
        return mark
    if mark.at < d.history.horizon:
        return mark
    for key in d.history.all_keys(mark.name) if mark.space == "prefix" else (mark.name,):
        retractions: set[int] = set()
        for change in d.history.changes(key, mark.at):
            event = d.history.event(change.epoch)
            if isinstance(event, Committed) and event.task == task.id:
                retractions.add(d.history.retraction_end(d.history.retracted_at(change.epoch)))
            elif not (isinstance(event, Retracted) and d.history.retraction_end(change.epoch) in retractions):
                return mark
    return replace(mark, at=d.next_epoch)


def _with_identity(d: Decision, effect: Effect, args: Json, task: Task | None) -> Effect | None:
    """The effect that has this identity now. A late report can give it back to one that is not the latest."""
    if not (effect.key or d.attempts.may_have_used(effect.task, effect.position)):
        return None
    earlier = lifecycle.namesakes(d, effect)
    standing = next(filter(lifecycle.in_force, earlier), None)
    if standing is not None or task is None:
        return standing
    replayed = next((each for each in earlier if effect.position and each.position == effect.position), None)
    if replayed is not None and _worked_around(d, replayed, task):
        return replayed
    return next((each for each in earlier if _denied(each, task) and _repeats(d, effect, args, each)), None)


def _repeats(d: Decision, wanted: Effect, args: Json, first: Effect, logged: Json | None = None) -> bool:
    """Whether it is the same call, however its arguments are spelt. `logged` is for a first that this commit stages."""
    if first.erased:
        return False
    if first.tool != wanted.tool or first.digest == wanted.digest:
        return first.tool == wanted.tool
    own = registry.bound(d, wanted.tool, wanted.fingerprint)[1]
    schema = own.parameters if own and wanted.fingerprint == contracts.of(d.state, first) else NULL
    return same(schema, args, lifecycle.arguments(d, first) if logged is None else logged)


def _denied(earlier: Effect, task: Task) -> bool:
    """A denial is final for its task's attempt: a task that resumes must hear it, and not ask again."""
    ours = earlier.task == task.id and earlier.commit > task.began
    return ours and earlier.code == "ApprovalDenied" and not earlier.retracted


def _worked_around(d: Decision, effect: Effect, task: Task) -> bool:
    """Whether the task heard that this call did not happen, and then made another, or wrote in a named turn.

    A resumed task must hear the same again. If the call succeeded this time, it would have paid both ways.
    """
    if effect.happened or effect.retracted:
        return False
    tree = task_tree.tree(d.history, task, task.began)
    if any(task_tree.lasting_step(d.history, each.id, effect.version) for each in tree):
        return True
    ids = (id for each in tree for id in d.history.ids("effect", each.id, effect.commit))
    # Epochs count as well as times, because the board's time stands still after a clock is set back.
    calls = (d.get(Effect, id) for id in ids)
    later = (each for each in calls if each.created > effect.ended or each.commit > effect.version)
    return any(lifecycle.in_force(each) and not each.retracted for each in later)


def _shared(d: Decision, plan: Plan, wanted: Effect, first: Effect, repeats: bool, own: bool) -> Effect:
    if lifecycle.key_blocked(d, first):
        message = f"{first.id} has the same key, and its commit was retracted. Wait until it is undone or let stand."
        raise RefusalError(Refusal("Busy", message, effect=first.id, settling=True))
    if first.erased:
        message = f"This key belongs to {first.id}, which is {first.state} and has been erased. Nothing was sent."
        raise RefusalError(Refusal("KeyReused", message, effect=first.id))
    if not repeats:
        name = f"The key {wanted.key!r}" if wanted.key else "This call's place in the task"
        message = (
            f"{name} belongs to {first.id}, which is {first.state} and has other arguments. "
            "Repeat them to get its result, or give a new action a key= of its own."
        )
        raise RefusalError(Refusal("KeyReused", message, effect=first.id))
    if first.stands and not own:
        first = replace(first, owner=d.next_epoch, task=wanted.task, agent=wanted.agent, position=wanted.position)
        first = replace(first, branch=wanted.branch)
        owes_confirm = contracts.both(d, first)[0].confirm and not first.confirmed
        first = replace(first, stands=False, retracted=0, unconfirmed=owes_confirm)
        plan.adopted.append(first)
        plan.commit = replace(plan.commit, taint=plan.commit.taint or lifecycle.result_taint(d, first))
    elif not own:
        _depend(d, plan, first)
    return first


def _handed(d: Decision, id: str, task: Task | None) -> Effect:
    effect = lifecycle.named(d, id)
    if effect.agent != d.caller.agent:
        grants.need_call(d, task, effect.tool)
    if effect.retracted:
        message = f"The turn was handed the result of {effect.id}, whose commit has been retracted."
        raise RefusalError(Refusal("CausalCascade", message, effect=effect.id))
    return effect


def _depend(d: Decision, plan: Plan, *handed: Effect) -> None:
    commit = plan.commit
    plan.commit = replace(
        commit,
        parents=tuple(dict.fromkeys((*commit.parents, *(each.owner or each.commit for each in handed)))),
        taint=commit.taint or next(filter(None, (lifecycle.result_taint(d, each) for each in handed)), ""),
        rests_on=d.state.unfinished((*commit.rests_on, *(id for each in handed for id in each.rests_on))),
    )
