"""The streams that a board's log has had. One of them is the log now, and no name or subject is used twice.

A stream made again under an old name would accept a stale writer whose expected sequence happened to match. So names
only count up, and the highest always stays: for a deleted board, that is an empty stream.
"""

import re
from dataclasses import dataclass
from typing import Literal

from epochboard.schemas.subjects import LOGS, STREAM_PREFIX, log_subject, stream_name
from epochboard.server.errors import LogDamaged
from epochboard.server.log import packing
from epochboard.server.transport import jetstream
from epochboard.server.transport.connection import Connection

DRAFT = "being written by a compaction"
"""The description of a stream until the one before it names it as its successor, and for a moment after."""
MOVED = "this board's log has moved to a stream with a longer name"

_NAME = re.compile(r"([A-Za-z0-9_-]{1,64})(?:~(\d+)(?:(-deleted)|-(\d+)-(\d+)-([0-9a-f]+))?)?")


@dataclass(frozen=True, order=True)
class Generation:
    board: str
    number: int = 0
    kind: Literal["first", "compacted", "deleted"] = "first"
    born: int = 0
    """The number of the first stream since the board was last deleted."""
    term: int = 0
    """Of the leader that compacted into it."""
    token: str = ""

    @classmethod
    def parse(cls, stream: str) -> "Generation | None":
        found = _NAME.fullmatch(stream.removeprefix(STREAM_PREFIX)) if stream.startswith(STREAM_PREFIX) else None
        if found is None:
            return None
        board, number = found[1], int(found[2] or 0)
        if found[6]:
            return cls(board, number, "compacted", int(found[4]), int(found[5]), found[6])
        return cls(board, number, "deleted") if found[3] else cls(board, number, "first", number)

    @property
    def name(self) -> str:
        # One token of a subject, so that a broker's permission for `epochboard.log.*` covers every generation.
        ending = {"first": "", "deleted": "-deleted", "compacted": f"-{self.born}-{self.term}-{self.token}"}
        return f"{self.board}~{self.number}{ending[self.kind]}" if self.number else self.board

    @property
    def stream(self) -> str:
        return stream_name(self.name)

    @property
    def subject(self) -> str:
        return log_subject(self.name)

    @property
    def subjects(self) -> list[str]:
        """Nothing is sent to the second. The broker finds streams only by subject, and this one groups a board's."""
        return [self.subject, f"{log_subject(self.board)}.{self.name}"] if self.number else [self.subject]

    def successor(self, term: int, token: str) -> "Generation":
        return Generation(self.board, self.number + 1, "compacted", self.born, term, token)

    def outlives(self, other: "Generation", term: int) -> bool:
        """Whether `other` can never be the log, given that this one is, and has stored the beginning of `term`."""
        fenced_off = other.number == self.number + 1 and other.kind == "compacted" and other.term < term
        return other != self and (other.number <= self.number or fenced_off)


def first_after(board: str, deletion: Generation | None) -> Generation:
    """Where a board begins that has no log. Everyone who creates it picks the same name, so only one succeeds."""
    number = deletion.number + 1 if deletion else 0
    return Generation(board, number, "first", number)


async def listed(nc: Connection, board: str | None = None) -> list[Generation]:
    """Of one board or of all, in order."""
    # The first stream is asked for first: if it has gone, a later one was there by then.
    subjects = (log_subject(board), f"{log_subject(board)}.*") if board else (f"{LOGS}.*",)
    names = {name for subject in subjects for name in await jetstream.stream_names(nc, subject)}
    return sorted(each for each in map(Generation.parse, names) if each and board in (None, each.board))


async def by_board(nc: Connection) -> dict[str, Generation]:
    """Each board's highest stream, from one listing. It may be a draft, or mark the board as deleted."""
    return {each.board: each for each in await listed(nc)}


async def last_message(nc: Connection, generation: Generation) -> bytes:
    """Empty if there is none."""
    found = await jetstream.call(nc, f"STREAM.MSG.GET.{generation.stream}", {"last_by_subj": generation.subject})
    return packing.unpack(found.message.data)


async def latest(nc: Connection, board: str) -> tuple[Generation, jetstream.Response] | None:
    """The highest stream that is no draft, and what the broker says of it."""
    remaining, backoff, doubt = await listed(nc, board), jetstream.Backoff(), jetstream.Doubt(nc)
    while remaining:
        each = remaining.pop()
        if each.kind == "deleted":
            return each, jetstream.Response()
        found = await jetstream.call(nc, f"STREAM.INFO.{each.stream}")
        if (found.error and found.error.err_code == jetstream.NO_STREAM) or found.config.get("description") == MOVED:
            await backoff.wait()
            remaining = await listed(nc, board)
        elif found.config.get("description") != DRAFT:
            return each, found
        elif not remaining:
            # Unless it has just been adopted, someone has deleted the log by hand.
            await doubt.insist(LogDamaged(f"The board {board} has only {each.stream} left, which is a draft."))
            remaining = await listed(nc, board)
    return None


async def delete(nc: Connection, generation: Generation) -> None:
    found = await jetstream.call(nc, f"STREAM.DELETE.{generation.stream}")
    if found.error and found.error.err_code != jetstream.NO_STREAM:
        raise found.error.problem(f"delete the stream {generation.stream}")
    if not generation.number:
        # Nothing is ever sent to this one. A release that knows only the first name would otherwise take the board
        # for new, and serve it empty.
        await _create_empty(nc, generation.stream, [f"{LOGS}-moved.{generation.board}"], MOVED)


async def delete_board(nc: Connection, board: str, born: int | None = None) -> None:
    """Deletes all its streams. Whoever still uses one is told `Superseded`. It can be run again if it was cut short.

    With `born`, it spares a board that has taken the name since.
    """
    while not (streams := await listed(nc, board)) or streams[-1].kind != "deleted":
        if streams and born not in (None, streams[-1].born):
            return
        # A compaction under way may still make the next number.
        end = Generation(board, (streams[-1].number if streams else 0) + 2, "deleted")
        await _create_empty(nc, end.stream, end.subjects, "this board was deleted")
    await finish_deleting(nc, board)


async def finish_deleting(nc: Connection, board: str) -> bool:
    """Deletes the streams that are older than a deletion. False unless the board stands deleted."""
    streams = await listed(nc, board)
    end = max((each.number for each in streams if each.kind == "deleted"), default=0)
    for each in streams:
        if each.number < end:
            await delete(nc, each)
    return bool(end) and streams[-1].kind == "deleted"


async def _create_empty(nc: Connection, stream: str, subjects: list[str], description: str) -> None:
    """Only its name counts, which every node of a cluster knows. So it needs no replicas."""
    config = {"name": stream, "subjects": subjects, "description": description, "storage": "file", "max_bytes": 1}
    found = await jetstream.call(nc, f"STREAM.CREATE.{stream}", config)
    if found.error and found.error.err_code != jetstream.NAME_IN_USE:
        raise found.error.problem(f"create the stream {stream}")
