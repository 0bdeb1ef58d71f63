"""Holds what the clients saw against what a board and the outside service show at the end. No I/O.

Every write carries a token of its own, so each can be looked for. An outcome of `unknown` allows either result.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from support.accounts import standing
from support.ledger import Kind, Line

Outcome = Literal["acknowledged", "refused", "unknown"]
Ending = Literal["completed", "undone", "unfinished"]
STEPS: tuple[Kind, ...] = ("payment", "flight", "hotel", "email")


class Finding(NamedTuple):
    kind: str
    witness: str


@dataclass(slots=True)
class Write:
    """A turn that adds its token to a list under `tokens/COUNTER/`, and one to `counters/COUNTER`."""

    token: str
    counter: str
    outcome: Outcome = "unknown"
    seen: int | None = None
    """The value that it read and put back increased. None if it incremented without reading."""


class Sight(NamedTuple):
    """Between two instants, the counter had this value: it was read, or a commit made it so."""

    counter: str
    value: int
    began: float
    ended: float


@dataclass(slots=True)
class Story:
    """`facts/NAME` is put, then `conclusions/NAME` from it, and then the fact may be retracted."""

    name: str
    fact: Outcome = "unknown"
    conclusion: Outcome = "refused"
    retraction: Outcome = "refused"


@dataclass
class History:
    """What the clients of one board saw."""

    writes: list[Write] = field(default_factory=list)
    sights: list[Sight] = field(default_factory=list)
    stories: list[Story] = field(default_factory=list)
    sagas: dict[str, Ending] = field(default_factory=dict)
    surprises: list[str] = field(default_factory=list)
    """Errors that no fault excuses."""
    acknowledged: int = 0


def judge(history: History, final: Mapping[str, Any], ledger: Sequence[Line], listed: set[str]) -> list[Finding]:
    """`final` is the whole board at one moment, and `listed` the tasks that it lists for a person."""
    return [
        *_writes(history.writes, final),
        *_sights(history.sights, final),
        *_stories(history.stories, final),
        *_sagas(history.sagas, ledger, listed),
        *(Finding("unexpected error", surprise) for surprise in history.surprises),
    ]


def _writes(writes: Sequence[Write], final: Mapping[str, Any]) -> Iterator[Finding]:
    found = Counter(token for key, tokens in final.items() if key.startswith("tokens/") for token in tokens)
    applied: Counter[str] = Counter()
    built_on: dict[tuple[str, int], str] = {}
    for write in writes:
        times = found.pop(write.token, 0)
        applied[write.counter] += times
        if times > 1:
            yield Finding("doubled commit", f"{write.token} is there {times} times")
        elif not times and write.outcome == "acknowledged":
            yield Finding("lost commit", f"{write.token} was acknowledged, and is not there")
        elif times and write.outcome == "refused":
            yield Finding("refused yet applied", f"{write.token} was refused, and is there")
        if times and write.seen is not None:
            rival = built_on.setdefault((write.counter, write.seen), write.token)
            if rival != write.token:
                yield Finding("lost update", f"{rival} and {write.token} both read {write.seen} and committed")
    for token in found:
        yield Finding("invented commit", f"nobody wrote {token}")
    for counter, times in applied.items():
        if (value := final.get(f"counters/{counter}", 0)) != times:
            yield Finding("torn commit", f"the counter {counter} is {value}, with {times} tokens")


def _sights(sights: Sequence[Sight], final: Mapping[str, Any]) -> Iterator[Finding]:
    """A counter only rises, so no sight may be lower than one that ended before it began."""
    by_counter: defaultdict[str, list[Sight]] = defaultdict(list)
    for sight in sorted(sights, key=lambda each: each.ended):
        by_counter[sight.counter].append(sight)
    for counter, each in by_counter.items():
        ends, highest = [sight.ended for sight in each], [0, *accumulate((sight.value for sight in each), max)]
        for sight in each:
            if sight.value < (known := highest[bisect_left(ends, sight.began)]):
                yield Finding("stale read", f"the counter {counter} was {sight.value} after it had been {known}")
        if highest[-1] > (value := final.get(f"counters/{counter}", 0)):
            yield Finding("vanished read", f"the counter {counter} was {highest[-1]}, and ends at {value}")


def _stories(stories: Sequence[Story], final: Mapping[str, Any]) -> Iterator[Finding]:
    possible = {"acknowledged": (True,), "refused": (False,), "unknown": (False, True)}
    for story in stories:
        ends = (f"facts/{story.name}" in final, f"conclusions/{story.name}" in final)
        allowed = {
            (fact and not retracted, conclusion and not retracted)
            for fact in possible[story.fact]
            for conclusion in possible[story.conclusion]
            for retracted in possible[story.retraction]
        }
        if ends not in allowed:
            yield Finding("wrong retraction", f"{story}, yet fact and conclusion standing are {ends}")


def _sagas(sagas: Mapping[str, Ending], ledger: Sequence[Line], listed: set[str]) -> Iterator[Finding]:
    stands: defaultdict[str, list[str]] = defaultdict(list)
    for line in standing(ledger):
        stands[line.order].append(line.kind)
    for order, ending in sagas.items():
        if order in listed and ending != "completed":
            continue
        if ending == "unfinished" or sorted(stands[order]) != (sorted(STEPS) if ending == "completed" else []):
            yield Finding("wrong saga", f"{order} is {ending}, and the ledger shows {stands[order] or 'nothing'}")
