"""The past, as the rules ask for it, and the facts that an event adds to it.

The projections answer these questions from SQLite; the core answers the same ones from the events
that are not projected yet. Every answer is a plain look-up: no rule lives behind this port.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, Protocol, TypeVar

import msgspec

from epochboard.schemas.changes import EffectChange
from epochboard.schemas.events import (
    Aborted,
    Answered,
    AssignmentChanged,
    Committed,
    EffectChanged,
    ErasureChanged,
    Event,
    HoldChanged,
    Logged,
    ObligationChanged,
    Observed,
    Redacted,
    Refused,
    TaskChanged,
    WasRead,
)
from epochboard.schemas.footprints import Change, ChangeKind, Mark
from epochboard.schemas.records import Effect, Record

R = TypeVar("R", bound=Record)

Relation = Literal[
    "follower",  # a commit's epoch -> the commits that name it in `parents`
    "commit",  # a task -> its commits
    "read",  # a task -> the reads and refusals that showed it values, whatever became of their turns
    "shown",  # a key -> the tasks that those showed it to
    "scanned",  # folder_of(prefix) -> the tasks that scanned that prefix
    "step",  # step_name(task, step) -> the commits of that named turn
    "reaction",  # a change's epoch -> the numbers of the looping commits that it set off
    "started",  # a commit's epoch -> the tasks that it started
    "handled",  # a key -> the commits that handled a change to it
    "search",  # a subject's keyed hash, or "task " and a task -> the searches made for it, committed or not
    "answer",  # answer_name(agent, key) -> "", at each part of the reply
    "aborted",  # a turn -> ""
    "child",  # a task -> its children
    "effect",  # a task -> the effects it staged or adopted
    "staged",  # a commit's epoch -> the effects it staged or adopted
    "key",  # a business key -> the effects that have had it
    "position",  # a position -> the effects that have had it
    "alias",  # a provider's reference -> effects
    "resource",  # an outside resource -> effects, at each of their dispatches
    "look",  # an outside resource -> each fingerprint that was seen of it
    "move",  # an outside resource -> who moved its frontier: writer_of(effect), or "" for someone outside
    "obligation",  # an effect, or a task -> its obligations
    "hold",  # a task -> its holds
    "subject",  # a subject's keyed hash -> the commits that carry it
    "subject's task",  # a subject's keyed hash -> the tasks that carry it
    "redaction",  # "" -> the erasure of each `Redacted`
    "erased",  # "" -> the erasures that have ended
    "plan",  # plan_name(...) -> the holds that ran that plan and measured it
]
Link = tuple[int, str]
"""The epoch of the event that made the link, and the id (for a commit, the epoch) that it leads to."""

END = 1 << 62
"""Later than any epoch or index."""
MOVES_FRONTIER: frozenset[EffectChange] = frozenset({"dispatched", "done", "failed", "undone"})
"""The changes of an effect that move the frontiers of the resources it names."""


def writer_of(effect: Effect) -> str:
    """Who an effect's changes count as: its task, or else its turn. No task's id holds a line end."""
    return effect.task or f"\n{effect.commit}"


def step_name(task: str, step: str) -> str:
    return f"{task}\n{step}"


def answer_name(agent: str, key: str) -> str:
    return f"{agent}\n{key}"


def plan_name(call: str, plan: str, model: str, agent: str = "") -> str:
    """Without an agent, it stands for everyone's runs."""
    return f"{call}\n{plan}\n{model}\n{agent}"


def folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def shown_by(epoch: int, event: Event) -> tuple[Mark, ...]:
    if isinstance(event, Refused):
        return tuple(Mark(change.resource, epoch) for change in event.changes if change.space == "key")
    return event.marks if isinstance(event, WasRead) else ()


def links_of(epoch: int, event: Event) -> Iterator[tuple[Relation, str, str]]:
    """The links that an event adds: a relation, the name it starts from, and the id it leads to."""
    if type(event) is EffectChanged:
        yield from _effect_links(event)
    elif type(event) is Committed:
        for parent in event.parents:
            yield "follower", str(parent), str(epoch)
        if event.task:
            yield "commit", event.task, str(epoch)
        for subject in event.subjects:
            yield "subject", subject, str(epoch)
        if event.reaction:
            yield "reaction", str(event.root), str(event.reaction)
        if event.step:
            yield "step", step_name(event.task, event.step), str(epoch)
    elif type(event) is WasRead or type(event) is Refused:
        if event.task:
            yield "read", event.task, str(epoch)
            for mark in shown_by(epoch, event):
                if mark.space == "key":
                    yield "shown", mark.name, event.task
                elif mark.space == "prefix":
                    yield "scanned", folder_of(mark.name), event.task
        if type(event) is WasRead and event.search is not None:
            for name in (*event.search.subjects, *([f"task {event.task}"] if event.task else ())):
                yield "search", name, str(epoch)
    elif type(event) is Aborted:
        yield "aborted", event.turn, ""
    elif type(event) is AssignmentChanged:
        if event.change == "queued" and event.record.task:
            yield "started", str(event.record.origin), event.record.task
        elif event.change == "done" and event.record.key:
            yield "handled", event.record.key, str(event.record.value_at)
    elif type(event) is Answered:
        yield "answer", answer_name(event.agent, event.key), ""
    elif type(event) is Observed:
        yield "look", event.resource, event.fingerprint
        if event.moved:
            yield "move", event.resource, ""
    elif type(event) is TaskChanged:
        if event.change == "opened" and event.record.ancestors:
            yield "child", event.record.ancestors[-1], event.record.id
        for subject in event.record.subjects if event.change in ("opened", "retried", "resumed") else ():
            yield "subject's task", subject, event.record.id
    elif type(event) is Redacted:
        yield "redaction", "", event.erasure
    elif type(event) is ErasureChanged and event.change == "erased":
        yield "erased", "", event.record.id
    elif isinstance(event, ObligationChanged) and event.change == "opened":
        yield "obligation", event.record.effect or event.record.task, event.record.id
    elif isinstance(event, HoldChanged) and event.change == "held":
        yield "hold", event.record.task, event.record.id
    elif isinstance(event, HoldChanged) and (choice := event.record.choice) and event.record.latency is not None:
        for agent in ("", event.record.agent):
            yield "plan", plan_name(choice.call, choice.chosen.name, choice.chosen.model, agent), event.record.id


def _effect_links(event: EffectChanged) -> Iterator[tuple[Relation, str, str]]:
    effect = event.record
    if event.change in ("staged", "adopted"):
        yield "staged", str(effect.owner or effect.commit), effect.id
        if effect.task:
            yield "effect", effect.task, effect.id
        if effect.key:
            yield "key", effect.key, effect.id
        elif effect.position:
            yield "position", effect.position, effect.id
    elif event.change == "erased" and effect.erased and effect.key:
        yield "key", effect.key, effect.id
    elif event.change == "dispatched":
        for resource in effect.resources:
            yield "resource", resource, effect.id
    if event.change in MOVES_FRONTIER:
        for resource in effect.resources:
            yield "move", resource, writer_of(effect)
    if event.alias:
        yield "alias", event.alias, effect.id


class LastWrite(msgspec.Struct, frozen=True, gc=False):
    """A commit's write to a key that has not changed since."""

    key: str
    readers: list[tuple[int, int]]
    """As `Archive.readers` gives them, from that commit on, but in any order."""
    under: Change | None
    """The last write that stands from before that commit."""


class Trail(msgspec.Struct, frozen=True, gc=False):
    """What a retraction asks about each commit in its reach."""

    logged: Logged
    retracted: bool
    followers: list[int]
    last_writes: list[LastWrite]
    """Only a short cut: any may be left out."""


class Archive(Protocol):
    """Synchronous, indexed look-ups. `after` is exclusive and `until` inclusive; lists are in log order."""

    def event(self, epoch: int) -> Logged | None: ...

    def events(self, epochs: Sequence[int], room: int) -> list[Logged]:
        """Those that it has, in their order, until they fill `room` bytes."""

    def record(self, kind: type[R], id: str) -> R | None:
        """As its latest event left it."""

    def linked(self, relation: Relation, name: str, after: int) -> list[Link]: ...

    def last_linked(self, relation: Relation, name: str) -> Link | None: ...

    def retracted_at(self, commit: int) -> int:
        """The epoch of the retraction that took a commit, or 0."""

    def last_retracted(self) -> int:
        """The latest commit that has been retracted, or 0."""

    def trails(self, commits: Sequence[int], room: int) -> list[Trail]:
        """Of those that it has, in their order, until they fill `room` bytes."""

    def changes(self, key: str, after: int, until: int) -> list[Change]: ...

    def last_change(self, key: str, until: int, kinds: frozenset[ChangeKind]) -> Change | None: ...

    def next_change(self, key: str, after: int, kinds: frozenset[ChangeKind]) -> Change | None:
        """In outline: see `recall`."""

    def last_standing(self, key: str, until: int, kinds: frozenset[ChangeKind], at: int) -> Change | None:
        """In outline, the last change whose commit was not retracted by the epoch `at`."""

    def standing(self, key: str, position: tuple[int, int], at: int, room: int) -> list[Change]:
        """Past `(epoch, index)`, writes that stood at the epoch `at`, until their values fill `room` bytes."""

    def readers(self, key: str, after: int, until: int) -> list[tuple[int, int]]:
        """`(mark.at, commit)` for each mark in `reads` or `superseded` that covers the key, made in that span."""

    def keys(self, prefix: str, after: str, limit: int) -> list[str]:
        """In order, the keys under a prefix and above `after` that have ever had a change."""

    def changes_after(
        self, position: tuple[int, int], until: int, prefixes: tuple[str, ...], limit: int, room: int
    ) -> list[Change]:
        """Past `(epoch, index)`, changes to keys under the prefixes, until their values fill `room` bytes."""
