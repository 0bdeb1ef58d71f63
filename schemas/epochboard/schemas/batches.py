"""The log's format: batches of events, chained by hash, in one or more messages each.

A batch counts only once its last message is stored. Pieces that a new term follows were abandoned.
A compacted log begins with batches that hold its checkpoint, and the log that it replaced ends with a `Continued`.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from epochboard.schemas import upgrade
from epochboard.schemas.base import UNREADABLE, Json, Shape
from epochboard.schemas.boards import Sleep
from epochboard.schemas.checkpoint import End, Head, Item, Relic
from epochboard.schemas.events import Event, Logged
from epochboard.schemas.large import Part
from epochboard.schemas.limits import MAX_MESSAGE_BYTES

FORMAT = 2
_PIECE_BYTES = MAX_MESSAGE_BYTES * 3 // 4 - 1024  # Base64 grows it by a third.
_PIECE_START = b'{"piece":'
_CONTINUED_START = b'{"continued":'
_PRESENT_START = b'{"format":%d,' % FORMAT


class BrokenLog(Exception):
    """The log is not what was written: altered, cut, or from a newer release."""


class NewerLog(BrokenLog):
    """Nothing is wrong with it, so the remedy is an upgrade and never a restore."""


class Receipt(Shape, frozen=True, array_like=True):
    """The one outcome of a command, kept so that a resend gets it from any leader."""

    session: int
    seq: int
    watermark: int
    refused: bool
    reply: Json


class Cut(Shape, frozen=True, array_like=True):
    """One of the steps that a compaction joined into a batch: how many events and receipts it has, and its time."""

    events: int
    receipts: int
    time: float


class Batch(Shape, frozen=True):
    format: int
    """As it was stored. Its events are always read in the present format: see `upgrade`."""
    term: int
    epoch: int
    """Of its first event."""
    time: float
    previous: str
    """The hash of the batch before; "" for the first."""
    events: list[Event]
    receipts: list[Receipt] = []
    parts: list[Part] = []
    """Of large values, which this batch or later ones may refer to. A batch with nothing else is no step."""
    cuts: list[Cut] = []
    """With these, `term` and `time` are those of its last step."""
    checkpoint: list[Item] = []
    """With these it has no events, and `epoch` is the first after the horizon."""
    sleep: Sleep | None = None
    """With this it has no events, and ends its term."""

    def steps(self) -> Iterator["Batch"]:
        """The batches that it was first stored as. Only their events, receipts, epochs and times are as they were."""
        if not self.cuts and (self.events or self.receipts or not self.parts):
            yield self
        events = receipts = 0
        for cut in self.cuts:
            some = self.events[events : events + cut.events], self.receipts[receipts : receipts + cut.receipts]
            yield Batch(self.format, self.term, self.epoch + events, cut.time, "", *some)
            events, receipts = events + cut.events, receipts + cut.receipts

    def logged(self) -> Iterator[Logged]:
        for step in self.steps():
            for epoch, event in enumerate(step.events, step.epoch):
                yield Logged(epoch, step.time, event)

    def relics(self) -> Iterator[Logged]:
        return (Logged(item.epoch, item.time, item.event) for item in self.checkpoint if type(item) is Relic)


class Continued(Shape, frozen=True):
    """A log's last message: it goes on in that stream. An older release refuses it by its format."""

    continued: str
    format: int


class LogOrigin(Shape, frozen=True):
    """What a log's checkpoint says of it. All is 0 for one that was never compacted."""

    generation: int = 0
    horizon: int = 0
    """The log has every event after this epoch."""
    through: int = 0
    """The epoch at which its compaction began."""
    size: int = 0
    """Of the checkpoint, in bytes."""
    unfinished: bool = False


class Piece(Shape, frozen=True):
    """Part of a batch that is too large for one message."""

    piece: int
    of: int
    format: int
    data: bytes


class Position(Shape, frozen=True, omit_defaults=False):
    """The end of a batch: its last message's place in the stream, its last epoch, and its hash."""

    sequence: int = 0
    epoch: int = 0
    hash: str = ""
    term: int = 0
    time: float = 0.0
    first_sequence: int = 0
    """Where that batch's first message is, so that it can be read again and compared."""
    origin: LogOrigin = LogOrigin()

    @property
    def place(self) -> tuple[int, int]:
        """Orders a board's positions, also across compactions."""
        return self.origin.generation, self.sequence


class Stored(Shape, frozen=True):
    batch: Batch
    position: Position
    size: int = 0
    """About how many bytes it takes in the log."""


class Sealed(NamedTuple):
    """A batch, and its messages in the log."""

    stored: Stored
    messages: list[bytes]


class _Versioned(Shape, frozen=True):
    format: int


_UNCOMPACTED = LogOrigin()
_encode = msgspec.json.Encoder().encode


def _read(message: bytes) -> Batch:
    # What this release writes starts with its format, so only older batches are parsed twice.
    if not message.startswith(_PRESENT_START) and _format_of(message) == 1:
        message = upgrade.batch(message)
    return msgspec.json.decode(message, type=Batch)


def _position(batch: Batch, data: bytes, first: int, last: int, origin: LogOrigin) -> Position:
    digest = hashlib.sha256(data).hexdigest()
    if items := batch.checkpoint:
        if isinstance(head := items[0], Head):
            origin = LogOrigin(head.generation, batch.epoch - 1, head.through)
        origin = replace(origin, size=origin.size + len(data), unfinished=not isinstance(items[-1], End))
    elif batch.parts and origin.unfinished:
        origin = replace(origin, size=origin.size + len(data))
    return Position(last, batch.epoch + len(batch.events) - 1, digest, batch.term, batch.time, first, origin)


def continuation(stream: str) -> bytes:
    return _encode(Continued(stream, FORMAT))


def continued_in(message: bytes) -> str:
    """The stream that this message names as the next, if it is such a one."""
    try:
        return msgspec.json.decode(message, type=Continued).continued if message.startswith(_CONTINUED_START) else ""
    except UNREADABLE:
        return ""


def seal(batch: Batch, after: int, origin: LogOrigin = _UNCOMPACTED) -> tuple[list[bytes], Position]:
    """The messages to append after stream sequence `after`, and the position once all are stored."""
    data = _encode(batch)
    messages = [data]
    if len(data) > MAX_MESSAGE_BYTES:
        starts = range(0, len(data), _PIECE_BYTES)
        messages = [
            _encode(Piece(number, len(starts), batch.format, data[start : start + _PIECE_BYTES]))
            for number, start in enumerate(starts, 1)
        ]
    return messages, _position(batch, data, after + 1, after + len(messages), origin)


class Chain:
    """Turns a stream's messages back into batches, and checks that each follows the one before."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.sequence = position.sequence
        """The last message fed, which is past `position` while a batch is incomplete."""
        self._pieces: list[Piece] = []

    def feed(self, sequence: int, message: bytes) -> Stored | None:
        if sequence != self.sequence + 1:
            raise BrokenLog(f"message {sequence} follows message {self.sequence}")
        stored = self._assemble(sequence, message)
        if stored is not None:
            self._check(stored)
            self.position = stored.position
        self.sequence = sequence
        return stored

    @staticmethod
    def matches(position: Position, messages: list[bytes]) -> bool:
        """Whether `messages`, read from `first_sequence` to `sequence`, are the batch that ended there."""
        chain, stored = Chain(Position(origin=position.origin)), None
        for sequence, message in enumerate(messages, position.first_sequence):
            stored = chain._assemble(sequence, message)
        return stored is not None and replace(stored.position, origin=position.origin) == position

    def _assemble(self, sequence: int, message: bytes) -> Stored | None:
        first, formats = sequence, set[int]()
        try:
            if message.startswith(_PIECE_START):
                piece = msgspec.json.decode(message, type=Piece)
                _check_format(sequence, piece.format)
                self._pieces = [*self._pieces, piece] if piece.piece > 1 else [piece]
                if not piece.piece == len(self._pieces) <= piece.of == self._pieces[0].of:
                    raise BrokenLog(f"message {sequence} is piece {piece.piece} of a batch that did not begin")
                if piece.piece < piece.of:
                    return None
                message, first = b"".join(each.data for each in self._pieces), sequence - piece.of + 1
                formats = {each.format for each in self._pieces}
            self._pieces = []
            batch = _read(message)
        except UNREADABLE as error:
            _check_format(sequence, _format_of(message))
            raise BrokenLog(f"message {sequence} is not a batch ({error})") from None
        _check_format(sequence, batch.format)
        if formats and formats != {batch.format}:
            raise BrokenLog(f"message {sequence} ends a batch whose pieces name another format")
        return Stored(batch, _position(batch, message, first, sequence, self.position.origin), len(message))

    def _check(self, stored: Stored) -> None:
        batch, last, where = stored.batch, self.position, f"message {stored.position.sequence}"
        if batch.previous != last.hash:
            raise BrokenLog(f"{where} does not carry the hash of the batch before it, so one was altered")
        begins = not last.sequence and any(isinstance(item, Head) for item in batch.checkpoint[:1])
        if (batch.checkpoint and not (begins or last.origin.unfinished)) or (batch.events and last.origin.unfinished):
            raise BrokenLog(f"{where} is out of place: a log begins with one whole checkpoint, or with none")
        if batch.epoch != last.epoch + 1 and not begins:
            raise BrokenLog(f"{where} starts at epoch {batch.epoch}, not {last.epoch + 1}")
        if batch.term < last.term or batch.time < last.time:
            raise BrokenLog(f"{where} goes back in term or time")
        if stored.position.first_sequence != last.sequence + 1 and batch.term == last.term:
            raise BrokenLog(f"{where} follows an unfinished batch of its own term")


def _format_of(message: bytes) -> int:
    try:
        return msgspec.json.decode(message, type=_Versioned).format
    except UNREADABLE:
        return FORMAT


def _check_format(sequence: int, found: int) -> None:
    if found < 1:
        raise BrokenLog(f"message {sequence} names log format {found}, and there is none such")
    if found > FORMAT:
        raise NewerLog(
            f"message {sequence} is in log format {found}, and this release reads up to format {FORMAT}: "
            "upgrade Epochboard"
        )
