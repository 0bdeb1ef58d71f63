"""Cycles in the order that commits must have had, on board keys.

A commit goes before those that read or overwrote what it wrote, and before those that changed what it read. Only
the last kind of edge can point back in the log, so every cycle is closed by a commit that missed a change.
"""

from collections import deque
from collections.abc import Iterator

from epochboard.projections.audit.past import Past
from epochboard.schemas.footprints import Mark

MAX_EDGES = 20_000
"""Bounds one search. The commit that it starts from is a finding already."""
_COMMUTING = ("append", "increment")


def cycle_through(past: Past, commit: int) -> str | None:
    """The shortest one, in words."""
    came: dict[int, tuple[int, str]] = {}
    frontier, edges = deque([commit]), 0
    while frontier:
        earlier = frontier.popleft()
        for later, why in _successors(past, earlier):
            if (edges := edges + 1) > MAX_EDGES:
                return None
            if later == earlier or later in came:
                continue
            came[later] = earlier, why
            if later == commit:
                return _told(came, commit)
            frontier.append(later)
    return None


def _successors(past: Past, commit: int) -> Iterator[tuple[int, str]]:
    writes = past.writes_of(commit)
    replaced = {write.name for write in writes if write.kind not in _COMMUTING}
    for mark in past.reads_of(commit):
        for touch in past.missed(mark, replaced):
            if touch.committed:
                yield touch.epoch, f"read {touch.name!r} before {touch.epoch} changed it"
    for write in writes:
        for reader, _ in past.readers_after(write, superseded=False):
            yield reader, f"wrote {write.name!r} before {reader} read it"
        for touch in past.since(Mark(write.name, commit)):
            if touch.committed and not (touch.kind == write.kind and write.kind in _COMMUTING):
                yield touch.epoch, f"wrote {write.name!r} before {touch.epoch} did"


def _told(came: dict[int, tuple[int, str]], commit: int) -> str:
    steps: list[str] = []
    at = commit
    while not steps or at != commit:
        at, why = came[at]
        steps.append(f"{at} {why}")
    return "no serial order fits these commits: " + "; ".join(reversed(steps))
