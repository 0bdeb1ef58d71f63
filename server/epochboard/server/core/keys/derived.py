"""Derived entries, which turn stale when a source changes."""

from collections import defaultdict
from collections.abc import Iterable

from epochboard.schemas.events import Staled, in_parts
from epochboard.schemas.footprints import Write, Written
from epochboard.server.core.keys.staleness import Finding, covered, passes
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.state import State, Turn


def born_stale(state: State, turn: Turn, writes: tuple[Write, ...], findings: list[Finding]) -> bool:
    """Whether a commit derives from what is no longer true."""
    if turn.retracted_at or (findings and any(finding.code == "StaleGeneration" for finding in findings)):
        return True
    return turn.stale and _keeps_stale_source(state, turn, writes)


def _keeps_stale_source(state: State, turn: Turn, writes: tuple[Write, ...]) -> bool:
    """A stale entry that the commit replaces does not count, or no summary could be revised from its old text."""
    replaced = {write.key for write in writes if write.kind in ("put", "delete")}
    read = (key for mark in turn.marks for key in covered(state, mark))
    return any(state.cells[key].stale and key not in replaced for key in read)


def keys_changed(d: Decision, writes: tuple[Written, ...]) -> None:
    """Follows every event that changes keys, in the same decision."""
    index = d.state.index
    if writes and (index.derived or index.derived_under):
        cause = d.state.cells[writes[0].key].epoch
        _turn_stale(d, _spoiled(d.state, (written.key for written in writes)), cause)


def outside_changed(d: Decision, resource: str) -> None:
    index = d.state.index
    commits = dict.fromkeys(mark.at for mark in index.derived.of(("outside", resource)))
    _turn_stale(d, [key for commit in commits for key in index.fresh[commit]], d.state.epoch)


def _spoiled(state: State, keys: Iterable[str]) -> list[str]:
    index = state.index
    changed: dict[int, set[str]] = defaultdict(set)
    """By commit, which of its sources these are."""
    for key in keys:
        for mark in (*index.derived.get(("key", key), ()), *index.derived_under.covering(key)):
            if passes(state.cells[key], mark):
                changed[mark.at].add(key)
    # No entry is a source of its own.
    return [entry for commit, sources in changed.items() for entry in index.fresh[commit] if sources != {entry}]


def _turn_stale(d: Decision, keys: list[str], cause: int) -> None:
    while keys:
        writes = (Written(key, "stale", origin="derived", taint=d.state.cells[key].taint, stale=True) for key in keys)
        for part in in_parts(writes=writes):
            d.emit(Staled(d.caller.agent, cause=cause, **part))
        keys = _spoiled(d.state, keys)
