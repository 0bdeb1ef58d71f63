"""What one model has been shown of the board, and the open turn that records it.

A model's context outlives a commit, so its reads do too: the next turn reads them again at once.
The server judges each write. Only a change that falls between two turns is judged here, by the same rule.
After a refusal nothing is written until the model shows that it has seen it, by its id or by reading what changed:
a call that was generated beside the refused one, or resent by the host, is as stale as that one.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import UNSET, Struct
from msgspec.structs import replace

from epochboard.client import errors, values
from epochboard.client.board import Board, link_of
from epochboard.client.errors import Conflict, Difference, EpochboardError, Forbidden, InvalidInput
from epochboard.client.results import Entry
from epochboard.client.turns.commit import can_find_out, end, leave
from epochboard.client.turns.forgetting import forgotten, losses
from epochboard.client.turns.turn import Turn, driver_of, state_of
from epochboard.client.values import check_keys, check_prefix
from epochboard.schemas.footprints import Origin

MAX_READS = 2000
MAX_SEARCHES = 16
Entries = dict[str, Entry]


class Edit(Struct, frozen=True, forbid_unknown_fields=True):
    op: Literal["put", "delete", "append", "increment"]
    key: str
    value: Any = UNSET

    def __post_init__(self) -> None:
        if (self.value is UNSET) != (self.op == "delete"):
            raise ValueError("A delete takes no value, and every other edit needs one")


class Start(Struct, frozen=True):
    function: str
    args: dict[str, Any]
    id: str


class Embedded(Edit, frozen=True):
    """A put with a vector."""

    vector: tuple[float, ...] = ()


Edits = Sequence[Edit | Start]
_Question = tuple[str, tuple[float, ...], int, float | None]


@dataclass
class Refused(Exception):
    code: str
    changes: dict[str, Difference]
    now: Entries
    """The changed keys as the refusal shows them."""
    reason: str = ""
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    def updated(self, changes: dict[str, Difference], now: Entries) -> "Refused":
        """With what now differs from what the model saw. It keeps its id if it says the same."""
        merged = dict(changes)
        for key, each in self.changes.items():
            if key not in changes:
                merged[key] = each if key in now else replace(each, now=None)
            elif key not in now and each.now is None:  # Only the server knows who deleted a key.
                merged[key] = replace(each, seen=changes[key].seen)
        refused = Refused(self.code, merged, now, self.reason)
        if merged == self.changes:
            refused.id = self.id
        return refused


def _version(entry: Entry | None) -> tuple[int, bool] | None:
    return None if entry is None else (entry.epoch, entry.stale)


def _is_tainted(entries: Entries) -> bool:
    return any(entry.tainted for entry in entries.values())


async def _read(turn: Turn, keys: Iterable[str], prefixes: Iterable[str], allow_stale: bool) -> Entries:
    found = await turn.get_many(keys, allow_stale=allow_stale)
    for prefix in prefixes:
        found |= await turn.scan(prefix, allow_stale=allow_stale)
    return {key: entry for key in found if (entry := await turn.entry(key, allow_stale=True))}


class Conversation:
    """One call at a time: its caller takes `lock`."""

    def __init__(self, board: Board) -> None:
        self.lock = asyncio.Lock()
        self._board = board
        self._turn: Turn | None = None
        self._keys: set[str] = set()
        self._prefixes: set[str] = set()
        self._searches: set[_Question] = set()
        self._seen: Entries = {}
        self._seen_since = 0
        """Each of those was still current at this epoch, or has been read since."""
        self._refused: Refused | None = None
        self._tainted = False
        self._turn_tainted = False
        self._committed = 0
        """The epoch of the last write, until the next turn has been opened."""
        self._doubt: tuple[Turn, Edits] | None = None
        """A write whose commit was not answered."""
        self._landed: tuple[Edits, int] | None = None
        """That write, once it has turned out to be committed. Repeated, it gets this epoch."""

    @property
    def is_empty(self) -> bool:
        reads = self._keys or self._prefixes or self._searches
        return not (reads or self._refused or self._tainted or self._doubt or self._landed)

    @property
    def in_doubt(self) -> bool:
        """Whether its last write has no outcome, and would be asked about, and not made again, if it were repeated."""
        return self._doubt is not None

    def move_to(self, board: Board) -> None:
        """Its connection has closed, and its turn with it. The next turn reads everything again."""
        self._board, self._turn = board, None

    async def search(
        self, prefix: str, vector: Sequence[float], k: int, min_score: float | None
    ) -> list[tuple[Entry, float]]:
        """Its hits count as read, and so does the absence of any better."""
        question = prefix, tuple(vector), k, min_score
        if len(self._searches | {question}) > MAX_SEARCHES:
            raise InvalidInput(f"At most {MAX_SEARCHES} searches are kept. Call board_release first.")
        await self._clear_doubt()
        try:
            hits = await (await self._open()).search(*question)
        except (errors.TurnExpired, errors.Forgotten) as error:
            await self._carry_on(error)
            hits = await (await self._open()).search(*question)
        self._searches.add(question)
        keys = [hit.key for hit in hits]
        found = await self._look(keys, (), True, lambda _: keys.__contains__, again=True)
        return [(found[hit.key], hit.score) for hit in hits if hit.key in found]

    async def get(self, keys: Sequence[str], allow_stale: bool) -> Entries:
        keys = check_keys(keys)
        found = await self._look(keys, (), allow_stale, lambda _: keys.__contains__)
        return {key: found[key] for key in keys if key in found}

    async def scan(self, prefix: str, after: str, limit: int, allow_stale: bool) -> tuple[list[Entry], bool]:
        """A page, and whether more follow. The whole prefix counts as read."""

        def rest(found: Entries) -> list[str]:
            return sorted(key for key in found if key.startswith(prefix) and key > after)

        def page(found: Entries) -> Callable[[str], bool]:
            keys = rest(found)
            last = keys[limit - 1] if len(keys) > limit else None
            return lambda key: key.startswith(prefix) and key > after and (last is None or key <= last)

        found = await self._look((), (check_prefix(prefix),), allow_stale, page)
        keys = rest(found)
        return [found[key] for key in keys[:limit]], len(keys) > limit

    async def write(self, edits: Edits, seen_refusal: str) -> int:
        """All or nothing. Returns the epoch."""
        await self._clear_doubt()
        landed, self._landed = self._landed, None
        if landed is not None and landed[0] == edits:
            return landed[1]
        if self._refused is not None and self._refused.id == seen_refusal:
            self._show(self._refused.now, self._refused.changes.__contains__)
            self._refused = None
        try:
            return await self._commit(edits)
        except errors.TurnExpired:
            return await self._commit(edits)

    async def release(self) -> None:
        """Later writes no longer rest on what has been read. Taint stays, since the model still has the text."""
        await self._drop_turn()
        self._keys, self._prefixes, self._seen, self._refused = set(), set(), {}, None
        self._searches = set()

    async def _look(
        self,
        keys: Sequence[str],
        prefixes: Sequence[str],
        allow_stale: bool,
        shown: Callable[[Entries], Callable[[str], bool]],
        again: bool = False,
    ) -> Entries:
        if len(self._keys.union(keys)) + len(self._prefixes.union(prefixes)) > MAX_READS:
            raise InvalidInput(f"At most {MAX_READS} reads are kept. Scan a prefix, or call board_release first.")
        await self._clear_doubt()
        new = [key for key in keys if not self._covers(key)]
        again = again or len(new) < len(keys) or any(map(self._overlaps, prefixes))
        # A turn answers a second read as it did the first, but the model wants what is there now.
        fresh = self._board.turn() if again else None
        try:
            turn = await self._open()
            found = {} if fresh is None else await _read(fresh, keys, prefixes, allow_stale)
            try:
                recorded = await _read(turn, new, prefixes, allow_stale or again)
            except (errors.TurnExpired, errors.Forgotten) as error:
                await self._carry_on(error)
                recorded = await _read(await self._open(), new, prefixes, allow_stale or again)
            self._turn_tainted |= _is_tainted(recorded)
            found = recorded if fresh is None else found | await self._read_again(fresh)
            is_shown = shown(found)
            if not self._seen and self._turn is not None:
                self._seen_since = state_of(self._turn).known
            self._show(found, lambda key: is_shown(key) or not self._covers(key))
            self._keys.update(keys)
            self._prefixes.update(prefixes)
            if self._refused is not None and self._refused.changes:
                self._refused.changes = {key: each for key, each in self._refused.changes.items() if not is_shown(key)}
                self._refused = self._refused if self._refused.changes else None
            # If something else has changed, the old turn stays, for the server to refuse. Also while a refusal shows
            # a change: that may have been undone since, and only the old turn has read it.
            if fresh is not None and not (self._differences(found) or (self._refused and self._refused.changes)):
                self._seen_since = state_of(fresh).known
                self._turn, fresh, self._turn_tainted = fresh, self._turn, _is_tainted(found)
            return found
        finally:
            if fresh is not None:
                end(driver_of(fresh))

    async def _commit(self, edits: Edits) -> int:
        keys = check_keys(edit.key for edit in edits if isinstance(edit, Edit))
        if self._refused is not None and self._refused.changes:
            await self._drop_turn()  # What the refusal shows may have been forgotten since.
        turn = await self._open()
        if self._refused is not None:
            raise self._refused
        try:
            # Reserved, so that none becomes the user's between this check and the commit.
            if keys:
                await turn.intend(*keys, wait=link_of(self._board).timeout)
            await asyncio.gather(*map(self._check_origin, keys))
            for edit in edits:
                _buffer(turn, edit, "retrieved" if self._tainted and not self._turn_tainted else "model")
            self._doubt = turn, edits
            epoch = await turn.commit()
        except EpochboardError as error:
            if isinstance(error, errors.CommitUnknown) and self._doubt is not None:
                self._turn = None
                raise
            self._doubt = None
            await self._carry_on(error)
            if self._refused is not None and isinstance(error, Conflict | errors.Forgotten):
                raise self._refused from None
            if isinstance(error, errors.CommitUnknown):
                raise errors.Unavailable("The board did not answer. Nothing was written.") from None
            raise
        self._doubt, self._turn = None, None
        self._absorb(turn, edits, epoch)
        with suppress(EpochboardError):  # The write stands, and the next call opens the turn.
            await self._open()
        return epoch

    async def _check_origin(self, key: str) -> None:
        """The server would let an operator's credential do this."""
        try:
            entry = await self._board.entry(key)
        except Forbidden:  # Then it is no operator's, and the server decides.
            return
        if entry is not None and entry.origin == "user":
            raise Forbidden(f"{key!r} was written by the user, and a model may not change it. Nothing was written.")

    async def _clear_doubt(self) -> None:
        if self._doubt is None:
            return
        turn, edits = self._doubt
        try:
            epoch = await turn.commit()
        except errors.CommitUnknown:
            if not can_find_out(driver_of(turn)):
                self._doubt = None
            raise
        except EpochboardError:
            end(driver_of(turn))
        else:
            self._absorb(turn, edits, epoch)
            self._landed = edits, epoch
        self._doubt = None

    def _absorb(self, turn: Turn, edits: Edits, epoch: int) -> None:
        """The model knows its own writes."""
        self._committed = epoch
        for key in {edit.key for edit in edits if isinstance(edit, Edit) and self._covers(edit.key)}:
            # At L0 the write may have landed on a value that the turn's own cannot take.
            with suppress(InvalidInput):
                if (own := state_of(turn).footprint.view(key, self._board.agent)) is None:
                    self._seen.pop(key, None)
                else:
                    value = values.decode(own.value)
                    self._seen[key] = Entry(key, value, epoch, own.agent, own.origin, False, own.tainted)

    async def _carry_on(self, error: EpochboardError) -> None:
        """Replaces a turn that was refused, and notes what the model must see before it writes again."""
        await self._drop_turn()
        if isinstance(error, errors.Forgotten):
            await self.release()
            self._refused = Refused(error.code, {}, {}, error.message)
        elif isinstance(error, Conflict) and not isinstance(error, errors.TurnExpired):
            changes = {each.resource: each for each in error.changes}
            # The refusal shows a key that was never read, so from here on it is one that was.
            self._keys.update(key for key, each in changes.items() if each.now is not None and not self._covers(key))
            # Set first, so that it stands even if the board cannot be read just now.
            self._refused = Refused(error.code, changes, {}, "" if changes else error.message)
            with suppress(EpochboardError):
                await self._open()
        elif not isinstance(error, errors.Unavailable | errors.ServerFault | errors.CommitUnknown):
            with suppress(EpochboardError):
                await self._open()

    async def _open(self) -> Turn:
        if self._turn is not None:
            return self._turn
        turn = self._board.turn()
        try:
            now = await self._read_again(turn)
            # What changed before the last commit, the server has judged: at L0 it lets that through.
            for key in self._differences(now) if self._committed else ():
                then = await self._board.entry(key, self._committed)
                self._show({} if then is None else {key: then}, key.__eq__)
        except Forbidden as error:
            end(driver_of(turn))
            raise Forbidden(f"{error} It was read earlier: call board_release to go on without it.") from None
        if await self._find_forgotten(now):
            end(driver_of(turn))
            await self._carry_on(forgotten())
            return await self._open()
        if not (changes := self._differences(now)):
            self._seen_since = state_of(turn).known
        if changes or self._refused is not None:
            self._refused = (self._refused or Refused("StaleGeneration", {}, {})).updated(changes, now)
        self._turn, self._turn_tainted, self._committed = turn, _is_tainted(now), 0
        return turn

    async def _find_forgotten(self, now: Entries) -> bool:
        """Among what the model read, or a refusal shows. A value whose fate is unknown is not shown again."""
        refused = self._refused
        told = [refused.now[key] for key in refused.changes if key in refused.now] if refused else []
        replaced = (each for each in (*self._seen.values(), *told) if _version(each) != _version(now.get(each.key)))
        for entry, loss in await losses(link_of(self._board), replaced, self._seen_since):
            if loss != "unknown":
                return True
            if self._seen.get(entry.key) is entry:
                self._seen[entry.key] = replace(entry, value=UNSET)
        return False

    async def _read_again(self, turn: Turn) -> Entries:
        """A new hit is then a key that differs from what the model saw."""
        for question in self._searches:
            self._keys.update(hit.key for hit in await turn.search(*question))
        return await _read(turn, self._keys, self._prefixes, True)

    async def _drop_turn(self) -> None:
        turn, self._turn = self._turn, None
        if turn is not None:
            await leave(driver_of(turn), None)

    def _covers(self, key: str) -> bool:
        return key in self._keys or any(key.startswith(prefix) for prefix in self._prefixes)

    def _overlaps(self, prefix: str) -> bool:
        return self._covers(prefix) or any(name.startswith(prefix) for name in self._keys | self._prefixes)

    def _show(self, now: Entries, which: Callable[[str], bool]) -> None:
        for key in filter(which, self._seen.keys() | now.keys()):
            if key in now:
                self._seen[key] = now[key]
                self._tainted |= now[key].tainted
            else:
                del self._seen[key]

    def _differences(self, now: Entries) -> dict[str, Difference]:
        changes = {}
        for key in sorted(self._seen.keys() | now.keys()):
            old, new = self._seen.get(key), now.get(key)
            if _version(old) != _version(new):
                value, agent, epoch = (None, "", 0) if new is None else (new.value, new.agent, new.epoch)
                changes[key] = Difference(key, None if old is None else old.value, value, agent, epoch)
        return changes


def _buffer(turn: Turn, edit: Edit | Start, origin: Origin) -> None:
    if isinstance(edit, Start):
        if origin == "retrieved":  # A start has no origin, so only its turn's reads can taint it.
            raise Forbidden(
                "You have read untrusted text that this task would not be marked with. Read it again first."
            )
        turn.start(edit.function, edit.args, id=edit.id)
    elif edit.op == "put":
        turn.put(edit.key, edit.value, origin, vector=edit.vector if isinstance(edit, Embedded) else None)
    elif edit.op == "append":
        turn.append(edit.key, edit.value, origin)
    elif edit.op == "increment":
        turn.increment(edit.key, edit.value)
    else:
        turn.delete(edit.key)
