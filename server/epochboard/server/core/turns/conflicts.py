"""Judging a turn, refusing it usefully, and letting it repair its draft.

A refusal is logged and leaves the turn open. A rebase moves only to the versions that the refusal showed.
"""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from epochboard.schemas import commands, queries
from epochboard.schemas.base import Done, Ready
from epochboard.schemas.events import Rebased, Refused, WasRead
from epochboard.schemas.footprints import Mark, Searched, Write
from epochboard.schemas.refusals import Code, Refusal, RefusalError, invalid
from epochboard.schemas.vectors import MAX_HITS
from epochboard.server.core.authority import grants
from epochboard.server.core.authority.ownership import enter, held_task, own_turn
from epochboard.server.core.effects import registry
from epochboard.server.core.keys import groups, similarity, staleness
from epochboard.server.core.keys.staleness import Finding
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.state import Outside, Turn
from epochboard.server.core.model.wakeups import SETTINGS, NotYet, topics_of
from epochboard.server.core.turns import aborts

LEVELS: dict[Code, int] = {
    "CausalCycle": staleness.CASCADE_LEVEL,
    "CausalCascade": staleness.CASCADE_LEVEL,
    "PhantomTool": staleness.PHANTOM_LEVEL,
    "StaleGeneration": staleness.STALE_LEVEL,
    "WriteConflict": staleness.STALE_LEVEL,
}
"""The lowest isolation level that refuses each anomaly."""
_REPAIRABLE = ("StaleGeneration", "WriteConflict")


def judge(
    d: Decision, turn: Turn | None, puts: Collection[str], used: Mapping[str, str], attended: Collection[str] = ()
) -> list[Finding]:
    """Every anomaly that a commit would be, the gravest first."""
    phantom = registry.phantoms(d, turn, used, attended) if used else None
    if turn is None:
        return [phantom] if phantom else []
    stale = staleness.stale_reads(d.state, turn, puts)
    if turn.searches:
        stale = _with_new_hits(d, turn, stale)
    findings = []
    if turn.retracted_at:
        message = f"The turn read from a commit that was retracted at epoch {turn.retracted_at}. Read again."
        findings.append(Finding("CausalCascade", message, stale.changes if stale else ()))
    elif turn.unwitting:
        findings.append(Finding("CausalCascade", "The turn read a stale derived entry. Derive it again first."))
    if phantom:
        findings.append(phantom)
    if stale:
        findings.append(stale)
    if overwrite := staleness.write_conflicts(d.state, turn, puts):
        findings.append(overwrite)
    return findings


def _searches(d: Decision, turn: Turn) -> Iterator[tuple[int, Searched]]:
    for epoch in turn.searches:
        if isinstance(event := d.history.event(epoch), WasRead) and event.search is not None:
            yield epoch, event.search


def _with_new_hits(d: Decision, turn: Turn, stale: Finding | None) -> Finding | None:
    """An entry that the turn has read is judged as that read."""
    read = {mark.name for mark in turn.marks if mark.space == "key" and not mark.growth}
    hits = {key: at for at, search in _searches(d, turn) for key in similarity.new_hits(d.state, search, at)}
    if not (marks := tuple(Mark(key, at) for key, at in hits.items() if key not in read)[:MAX_HITS]):
        return stale
    shown = tuple(staleness.moved_key(d.state, mark.name) for mark in marks)
    message = f"A search of the turn would now find more: {staleness.describe(shown)}."
    if stale is None:
        return Finding("StaleGeneration", message, shown, marks)
    return Finding(stale.code, f"{stale.message} {message}", stale.changes + shown, stale.marks + marks)


def verdict(d: Decision, findings: list[Finding]) -> Finding | None:
    """What the isolation level refuses. Stale reads and write conflicts show together, to be repaired at once."""
    refused = [finding for finding in findings if LEVELS[finding.code] <= d.state.level]
    if not refused or refused[0].code not in _REPAIRABLE:
        return refused[0] if refused else None
    message = " ".join(finding.message for finding in refused)
    return Finding(
        refused[0].code,
        f"{message} Repair the draft after `rebase()`, or run the turn again.",
        tuple(change for finding in refused for change in finding.changes),
        tuple(mark for finding in refused for mark in finding.marks),
    )


def unrepaired(d: Decision, turn: Turn, writes: tuple[Write, ...]) -> Finding | None:
    """Puts and deletes of changed keys that were buffered before the rebase that showed the change."""
    old = [w.key for w in writes if w.kind in ("put", "delete") and w.rebases < turn.rewrite.get(w.key, 0)]
    if not old:
        return None
    message = f"{old[0]!r} was written before the rebase showed its change. Write it anew, then commit."
    return Finding("StaleGeneration", message, tuple(staleness.moved_key(d.state, key) for key in old))


def refuse_turn(d: Decision, id: str, task: str, finding: Finding) -> Refusal:
    turn, caller = d.state.turns.get(id), d.caller
    shown = [change.resource for change in finding.changes if change.space == "key"]
    taint, rests_on, stale = staleness.provenance(d.state, shown)
    event = Refused(
        caller.agent,
        id,
        caller.session,
        finding.code,
        finding.message,
        finding.changes,
        task,
        wasted=turn.generating(d.now) if turn else 0.0,
        waited=turn.waiting(d.now) if turn else 0.0,
        advance=tuple(dict.fromkeys(_advanced(d, mark) for mark in finding.marks)),
        taint=taint,
        rests_on=rests_on,
        stale=bool(stale),
    )
    epoch = d.emit(event)
    if finding.code in _REPAIRABLE:
        d.heat.refused(shown, d.now)
    if finding.code == "CausalCycle":
        aborts.end(d, d.state.turns[id], "its causes loop")
        epoch = 0
    return Refusal(finding.code, finding.message, epoch, finding.changes)


def _advanced(d: Decision, mark: Mark) -> Mark:
    # With no frontier in memory, nothing has touched the resource since the turn opened.
    unmoved = Outside(fingerprint=mark.fingerprint)
    fingerprint = d.state.outside.get(mark.name, unmoved).fingerprint if mark.space == "outside" else ""
    return replace(mark, at=d.next_epoch, fingerprint=fingerprint, unseen=False)


def check(d: Decision, c: commands.Check) -> Done | Refusal:
    turn, task = enter(d, c)
    for key in c.puts:
        grants.need_write(d, task, key)
    for tool in c.planned:
        grants.need_call(d, task, tool)
    if finding := verdict(d, judge(d, turn, dict.fromkeys(c.puts), c.planned)):
        return refuse_turn(d, c.turn, task.id if task else "", finding)
    return Done(d.state.epoch)


def await_stale(d: Decision, q: queries.AwaitStale) -> Ready | NotYet:
    turn = own_turn(d, q.turn)
    try:
        task = held_task(d, q.task) if q.task else None
    except RefusalError:
        return Ready(True)
    for key in q.puts:
        grants.need_write(d, task, key)
    for tool in q.planned:
        grants.need_call(d, task, tool)
    ended = d.resumed if turn is None else turn.forgot
    if ended or verdict(d, judge(d, turn, dict.fromkeys(q.puts), q.planned)):
        return Ready(True)
    marks = turn.marks if turn else []
    topics = [SETTINGS, ("turn", q.turn), *topics_of(marks), *(("key", key) for key in q.puts)]
    topics += [("prefix", prefix) for _, each in (_searches(d, turn) if turn else ()) for prefix in each.prefixes]
    topics += [("order", mark.name) for mark in marks if mark.space == "outside"]
    topics += [("Tool", tool) for tool in q.planned] + ([("Task", task.id)] if task else [])
    return NotYet(Ready(False), topics)


def rebase(d: Decision, c: commands.Rebase) -> Done:
    turn, _ = enter(d, c)
    refusal = turn.refusal if turn and turn.refused_at == c.refusal else None
    if turn is None or refusal is None:
        raise invalid("There is nothing to rebase onto: a rebase follows the turn's latest conflict, once.")
    if refusal.code not in _REPAIRABLE:
        raise invalid(f"A turn cannot be rebased after {refusal.code}. Start a new turn.")
    epoch = d.emit(Rebased(turn.agent, turn.id, d.caller.session, refusal.advance, turn.task))
    groups.after_reading(d, turn.id)
    return Done(epoch)
