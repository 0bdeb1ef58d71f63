"""The `History` port: the archive, with the events that it lacks so far laid over it.

The archive may be ahead of what this knows of it, so an answer can come from both sides: each method
gives the same result wherever the line between them lies. Plain reads and commits never come here.
"""

from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from epochboard.schemas import large, recall
from epochboard.schemas.archive import END, Archive, Link, R, Relation, Trail, links_of
from epochboard.schemas.base import NULL
from epochboard.schemas.events import Committed, Event, Forgot, KeyEvent, Logged, RecordEvent, Redacted, Retracted
from epochboard.schemas.footprints import ADDITIONS, BASES, Change, ChangeKind
from epochboard.schemas.redaction import Filter
from epochboard.schemas.refusals import compacted
from epochboard.schemas.versions import record_after
from epochboard.server.core.model.at_hand import AtHand
from epochboard.server.core.model.state import BrokenInvariant

T = TypeVar("T")

RECALLED_BYTES = 64 << 20
"""How much of the values that were last recalled is kept at hand."""
EVENT_BYTES = 1 << 20
"""Likewise of the archive's events. Each step of a job or of a handled change asks for the same commit."""
_ENTRY_BYTES = 256
REACTION_ROOTS = 4096
_PAGE_BYTES = 2048
_AT_ONCE_BYTES = 64 << 10
_WRITES = BASES | ADDITIONS
_REVISIONS = frozenset({Retracted, Forgot, Redacted})


def _place(change: Change) -> tuple[int, int]:
    return change.epoch, change.index


def _changes_in(logged: Logged) -> Iterator[Change]:
    if isinstance(event := logged.event, KeyEvent):
        for index, written in enumerate(event.writes):
            yield Change(logged.epoch, index, event.agent, written, logged.time)


class _Recent:
    """An index over unprojected events, built only when someone asks."""

    def __init__(self) -> None:
        self.count = 0
        self.changes: dict[str, list[Change]] = defaultdict(list)
        self.readers: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self.scanners: list[tuple[str, int, int]] = []
        self.scanned: set[str] = set()
        self.retracted: dict[int, int] = {}
        self.links: dict[tuple[Relation, str], list[Link]] = defaultdict(list)
        self.records: dict[tuple[type, str], tuple[int, RecordEvent]] = {}
        """Each one's latest event. Every effect's caller asks for these, so they are indexed apart from the rest."""
        self.records_count = 0

    def add(self, logged: Logged) -> None:
        epoch, event = logged.epoch, logged.event
        self.count += 1
        for relation, name, target in links_of(epoch, event):
            self.links[relation, name].append((epoch, target))
        for change in _changes_in(logged):
            self.changes[change.written.key].append(change)
        if type(event) is Committed:
            for mark in event.reads + event.superseded:
                if mark.space == "key":
                    self.readers[mark.name].append((mark.at, epoch))
                elif mark.space == "prefix":
                    self.scanners.append((mark.name, mark.at, epoch))
                    self.scanned.add(mark.name)
        elif type(event) is Retracted:
            self.retracted |= dict.fromkeys(event.commits, epoch)


class History:
    def __init__(self, archive: Archive | None, epoch: int, horizon: int = 0) -> None:
        """The archive has every event through `epoch`. Without one, all of history stays in memory."""
        self.horizon = horizon
        """Up to this epoch there are only the relics that the checkpoint keeps."""
        self._archive = archive
        self.projected = epoch
        self._line = epoch
        self._events: list[Logged] = []
        self._forgotten: list[tuple[int, Forgot, frozenset[str | tuple[str, int]]]] = []
        self._filter = Filter()
        self._recalled: AtHand[tuple[str, int], bytes] = AtHand(RECALLED_BYTES)
        self._fetched: AtHand[int, Logged] = AtHand(EVENT_BYTES)
        self._forgettings = 0
        self._last_retracted = 0
        """No later commit has been retracted, if the archive's retractions are `_counted` in."""
        self._counted = False
        self._reactions: OrderedDict[int, int] = OrderedDict()
        self._reactions_after = epoch
        """Every later change that has set off a looping commit is in `_reactions`, with their count."""
        self._index = _Recent()
        self._memo: dict[tuple[Any, ...], Any] | None = None

    def add(self, logged: Logged) -> None:
        self._events.append(logged)
        if type(event := logged.event) is Committed:
            if event.reaction:
                self._reactions[event.root] = event.reaction
                if len(self._reactions) > REACTION_ROOTS:
                    self._reactions_after = max(self._reactions_after, self._reactions.popitem(last=False)[0])
        elif type(event) in _REVISIONS:
            self._revise(logged.epoch, event)

    def _revise(self, epoch: int, event: Event) -> None:
        if type(event) is Retracted:
            self._last_retracted = max((self._last_retracted, *event.commits))
            return
        if type(event) is Forgot:
            self._forgotten.append((epoch, event, frozenset((*(each.key for each in event.writes), *event.versions))))
        elif type(event) is Redacted:
            self._filter.add(epoch, event)
        self._forgettings += 1
        self._recalled.clear()

    def advance(self, epoch: int) -> None:
        """The archive now has every event through `epoch`."""
        self.projected = max(self.projected, epoch)
        if self._memo is None and self.projected > self._line:
            del self._events[: self.projected - self._line]
            self._line, self._index = self.projected, _Recent()
            if self._forgotten or self._filter.last:
                self._fetched.clear()
            self._forgotten = [each for each in self._forgotten if each[0] > self._line]
            if 0 < self._filter.last <= self._line:
                self._filter = Filter()

    def compacted(self, horizon: int) -> None:
        """The archive is now of a log whose checkpoint stands at that epoch."""
        self.horizon = horizon
        self._fetched.clear()
        self._counted = False
        if self._memo:
            self._memo.clear()
        self.advance(horizon)
        self._reactions_after = max(self._reactions_after, horizon)

    def need(self, epoch: int, what: str, advice: str = "") -> None:
        """Refuses unless that epoch and all since are there."""
        if self.horizon and epoch <= self.horizon:
            raise compacted(self.horizon, what, advice)

    def pin(self, pinned: bool) -> None:
        """While pinned the line stands still and the archive's answers are kept, so asking again is cheap."""
        if not pinned:
            self._memo = None
            self.advance(self.projected)
        elif self._memo is None:
            self._memo = {}

    def _recent(self) -> _Recent:
        index = self._index
        if index.count < len(self._events):
            for logged in self._events[index.count :]:
                index.add(logged)
        return index

    def _ask(self, nothing: T, method: Callable[..., T], *arguments: object) -> T:
        if self._archive is None:
            return nothing
        if self._memo is None:
            return cast(T, getattr(self._archive, method.__name__)(*arguments))
        question = (method, *arguments)
        if question not in self._memo:
            self._memo[question] = getattr(self._archive, method.__name__)(*arguments)
        return cast(T, self._memo[question])

    def _redact(self, change: Change) -> Change:
        key = change.written.key
        for epoch, _, gone in self._forgotten:
            if (key in gone and change.epoch < epoch) or (key, change.epoch) in gone:
                return replace(change, written=replace(change.written, value=NULL, by=0, vectors=(), redacted=True))
        return (
            replace(change, written=self._filter.written(change.epoch, change.written)) if self._filter.last else change
        )

    def _archived(self, epoch: int) -> Logged | None:
        if self._memo is not None:
            return self._ask(None, Archive.event, epoch)
        if (logged := self._fetched.get(epoch)) is None and (logged := self._ask(None, Archive.event, epoch)):
            self._keep(logged)
        return logged

    def expect(self, epochs: Iterable[int]) -> None:
        """Fetches in one look-up events that are about to be asked for one by one."""
        wanted = [epoch for epoch in epochs if epoch <= self._line and self._fetched.get(epoch) is None]
        if self._archive is not None and self._memo is None and len(wanted) > 1:
            for logged in self._archive.events(wanted, _AT_ONCE_BYTES):
                self._keep(logged)

    def _keep(self, logged: Logged) -> None:
        self._fetched.keep(logged.epoch, logged, len(msgspec.json.encode(logged)))

    def logged(self, epoch: int) -> Logged:
        if epoch > self._line:
            return self._events[epoch - self._line - 1]
        logged = self._archived(epoch)
        if logged is None:
            self.need(epoch, "This call")
            raise BrokenInvariant(f"the archive lacks epoch {epoch}")
        return logged

    def event(self, epoch: int) -> Event:
        event = self.logged(epoch).event
        return self._filter.event(epoch, event) if self._filter.last else event

    def kept(self, epoch: int) -> Event | None:
        """None if it lies before the horizon, and is gone."""
        return self.event(epoch) if epoch > self.horizon or self._archived(epoch) else None

    def commit(self, epoch: int) -> Committed:
        return self._shown(epoch, self.logged(epoch).event)

    def _shown(self, epoch: int, event: Event) -> Committed:
        event = self._filter.event(epoch, event) if self._filter.last else event
        if not isinstance(event, Committed):
            raise BrokenInvariant(f"epoch {epoch} is taken for a commit, and is not one")
        if any(epoch in forgot.results for _, forgot, _ in self._forgotten):
            return replace(event, result=NULL)
        return event

    def record(self, kind: type[R], id: str) -> R | None:
        index = self._index
        for logged in self._events[index.records_count :]:
            if isinstance(event := logged.event, RecordEvent):
                index.records[type(event.record), event.record.id] = logged.epoch, event
        index.records_count = len(self._events)
        latest = index.records.get((kind, id))
        return cast("R | None", record_after(*latest) if latest else self._ask(None, Archive.record, kind, id))

    def linked(self, relation: Relation, name: str, after: int = 0) -> list[Link]:
        old: list[Link] = self._ask([], Archive.linked, relation, name, after)
        found = [link for link in old if link[0] <= self._line] if old else []
        if new := self._recent().links.get((relation, name)):
            found += [link for link in new if link[0] > after]
        return found

    def ids(self, relation: Relation, name: str, after: int = 0) -> list[str]:
        links = self.linked(relation, name, after)
        return list({target: None for _, target in links}) if links else []

    def last_linked(self, relation: Relation, name: str) -> Link | None:
        if links := self._recent().links.get((relation, name)):
            return links[-1]
        return self._ask(None, Archive.last_linked, relation, name)

    def reactions(self, root: int) -> int:
        """How many looping commits a change has set off."""
        if root > self._reactions_after:
            return self._reactions.get(root, 0)
        last = self.last_linked("reaction", str(root))
        return int(last[1]) if last else 0

    def retracted_at(self, commit: int) -> int:
        if not self._counted:
            self._last_retracted, self._counted = max(self._last_retracted, self._ask(0, Archive.last_retracted)), True
        if commit > self._last_retracted:
            return 0
        if at := self._recent().retracted.get(commit):
            return at
        return self._ask(0, Archive.retracted_at, commit) if commit <= self._line else 0

    def trails(self, commits: Sequence[int]) -> dict[int, Trail]:
        """Of the first of these commits, and of as many others as one look-up gives."""
        memo: dict[tuple[Any, ...], Trail] = {} if self._memo is None else self._memo
        if self._archive is not None and commits[0] <= self._line and (Trail, commits[0]) not in memo:
            wanted = [epoch for epoch in commits if epoch <= self._line and (Trail, epoch) not in memo]
            for trail in self._archive.trails(wanted, _AT_ONCE_BYTES):
                memo[Trail, trail.logged.epoch] = trail
        found = {epoch: self._lately(memo[Trail, epoch]) for epoch in commits if (Trail, epoch) in memo}
        if (first := commits[0]) not in found:
            followers = [epoch for epoch, _ in self.linked("follower", str(first))]
            logged = Logged(first, self.logged(first).time, self.commit(first))
            found[first] = Trail(logged, bool(self.retracted_at(first)), followers, [])
        return found

    def _lately(self, trail: Trail) -> Trail:
        """The archive's trail, with what has happened since."""
        if not self._events:
            return trail
        recent, logged = self._recent(), trail.logged
        later = (epoch for epoch, _ in recent.links.get(("follower", str(logged.epoch)), ()))
        followers = [*(epoch for epoch in trail.followers if epoch <= self._line), *later]
        retracted = trail.retracted or logged.epoch in recent.retracted
        if self._forgotten or self._filter.last:
            return Trail(replace(logged, event=self._shown(logged.epoch, logged.event)), retracted, followers, [])
        last_writes = [
            each
            for each in trail.last_writes
            if each.key not in recent.changes
            and each.key not in recent.readers
            and not any(each.key.startswith(prefix) for prefix in recent.scanned)
        ]
        return Trail(logged, retracted, followers, last_writes)

    def retraction_end(self, epoch: int) -> int:
        """The last event of the retraction that this epoch is a part of. 0 stays 0."""
        while epoch and isinstance(event := self.event(epoch), Retracted) and event.more:
            epoch += 1
        return epoch

    def change(self, epoch: int, index: int) -> Change:
        """One after the horizon."""
        logged = self.logged(epoch)
        if not isinstance(event := logged.event, KeyEvent) or index >= len(event.writes):
            raise BrokenInvariant(f"epoch {epoch} has no change {index}")
        return self._redact(Change(epoch, index, event.agent, event.writes[index], logged.time))

    def changes(self, key: str, after: int, until: int = END) -> list[Change]:
        old: list[Change] = self._ask([], Archive.changes, key, after, min(until, self._line))
        new = [change for change in self._recent().changes.get(key, ()) if after < change.epoch <= until]
        return [self._redact(change) for change in old + new] if self._forgotten or self._filter.last else old + new

    def last_change(self, key: str, until: int, kinds: frozenset[ChangeKind]) -> Change | None:
        for change in reversed(self._recent().changes.get(key, ())):
            if change.epoch <= until and change.written.kind in kinds:
                return self._redact(change)
        found = self._ask(None, Archive.last_change, key, min(until, self._line), kinds)
        return found and self._redact(found)

    def next_change(self, key: str, after: int, kinds: frozenset[ChangeKind]) -> Change | None:
        """Perhaps in outline: see `recall`."""
        found = self._ask(None, Archive.next_change, key, after, kinds) if after < self._line else None
        if found is None:
            found = next((each for each in self._recent_after(key, (after, END)) if each.written.kind in kinds), None)
        return found and self._redact(found)

    def _recent_after(self, key: str, position: tuple[int, int]) -> Iterator[Change]:
        recent = self._recent().changes.get(key, [])
        start = bisect_left(recent, (position[0], position[1] + 1), key=_place)
        return (recent[at] for at in range(start, len(recent)))

    def _lately_retracted(self, change: Change, at: int) -> bool:
        return 0 < self._recent().retracted.get(change.epoch, 0) <= at

    def last_standing(self, key: str, until: int, kinds: frozenset[ChangeKind], at: int = END) -> Change | None:
        """In outline, the last change whose commit was not retracted by the epoch `at`."""
        recent = self._recent().changes.get(key, [])
        for place in reversed(range(bisect_left(recent, (until, END), key=_place))):
            if recent[place].written.kind in kinds and not self._lately_retracted(recent[place], at):
                return recall.outline(self._redact(recent[place]))
        until = min(until, self._line)
        while (found := self._ask(None, Archive.last_standing, key, until, kinds, at)) is not None:
            if not self._lately_retracted(found, at):
                return self._redact(found)
            until = found.epoch - 1
        return None

    def standing(self, key: str, position: tuple[int, int], at: int = END) -> Iterator[Change]:
        """Past `(epoch, index)`, the writes that stood at the epoch `at`. They are fetched as they are needed."""
        while page := self._ask(list[Change](), Archive.standing, key, position, min(at, self._line), _PAGE_BYTES):
            position = _place(page[-1])
            retracted = self._recent().retracted
            yield from (self._redact(change) for change in page if not 0 < retracted.get(change.epoch, 0) <= at)
        for change in self._recent_after(key, position):
            if change.epoch <= at and change.written.kind in _WRITES and not self._lately_retracted(change, at):
                yield self._redact(change)

    def recall(self, key: str, at: int) -> Generator[None, None, bytes | None]:
        """The value that the key's standing writes gave at this epoch. It yields between its steps."""
        if (value := self._recalled.get((key, at))) is not None:
            return value or None
        base, fold, forgettings = self.last_standing(key, at, BASES, at), recall.Fold(), self._forgettings
        for count, change in enumerate(self.standing(key, (base.epoch, base.index - 1) if base else (0, 0), at), 1):
            fold.add(change.written)
            if count % 16 == 0:
                yield
        # Even no value is kept, or a call that gave way to this would do so again. What was erased meanwhile is not.
        value = fold.value
        if forgettings == self._forgettings:
            self._recalled.keep((key, at), value or b"", len(value or b"") + _ENTRY_BYTES)
        return value

    def readers(self, key: str, after: int, until: int) -> list[tuple[int, int]]:
        recent = self._recent()
        old: list[tuple[int, int]] = self._ask([], Archive.readers, key, after, until)
        new = recent.readers.get(key, []) + [(at, by) for prefix, at, by in recent.scanners if key.startswith(prefix)]
        return sorted({*old, *(reader for reader in new if after < reader[0] <= until)})

    def keys(self, prefix: str, after: str, limit: int) -> list[str]:
        old: list[str] = self._ask([], Archive.keys, prefix, after, limit)
        new = [key for key in self._recent().changes if key > after and key.startswith(prefix)]
        return sorted({*old, *new})[:limit]

    def all_keys(self, prefix: str) -> Iterator[str]:
        after = ""
        while page := self.keys(prefix, after, 1000):
            yield from page
            after = page[-1]

    def changes_after(
        self, position: tuple[int, int], until: int, prefixes: tuple[str, ...], limit: int, room: int
    ) -> tuple[list[Change], bool]:
        """The first changes, and whether more may follow. It can stop short once their values fill `room` bytes."""
        found: list[Change] = []
        if self._archive is not None and position < (self._line, END):
            found += self._archive.changes_after(position, min(until, self._line), prefixes, limit, room)
            if sum(large.size(change.written.value) for change in found) >= room:
                return [self._redact(change) for change in found], True
        for logged in self._events[max(position[0] - self._line - 1, 0) : max(until - self._line, 0)]:
            if len(found) >= limit:
                break
            found += (
                change
                for change in _changes_in(logged)
                if change.written.key.startswith(prefixes) and (change.epoch, change.index) > position
            )
        return [self._redact(change) for change in found[:limit]], len(found) >= limit
