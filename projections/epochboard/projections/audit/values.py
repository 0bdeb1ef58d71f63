"""The log holds the whole text of a large value before an event refers to it."""

import hashlib
import sqlite3

import msgspec

from epochboard.projections.audit.findings import Finding
from epochboard.schemas import large
from epochboard.schemas.batches import Batch
from epochboard.schemas.events import Forgot, Redacted


class Values:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.missing: dict[str, Finding] = {}
        """A compaction leaves out what is forgotten while it runs, so a later forgetting excuses these."""
        self._db = db
        self._begun: dict[str, tuple[int, hashlib._Hash]] = {}
        self._early: dict[tuple[str, int], str] = {}
        db.execute("CREATE TABLE whole (hash TEXT PRIMARY KEY) WITHOUT ROWID")

    def feed(self, batch: Batch) -> None:
        for part in batch.parts:
            self._add(part)
        for value in large.references(msgspec.json.encode((batch.events, batch.checkpoint))):
            if not self._is_whole(value.large):
                witness = f"its batch refers to a value of {value.size:,} bytes that the log does not hold"
                self.missing.setdefault(value.large, Finding("MissingValue", batch.epoch, "", witness))
        if self.missing and any(isinstance(event, Forgot | Redacted) for event in batch.events):
            self.missing.clear()

    def _add(self, part: large.Part) -> None:
        """An upload that is sent again repeats parts. One that a compaction cut leaves its last parts first."""
        size, digest = self._begun.get(part.hash) or (0, hashlib.sha256())
        if part.start < size or self._is_whole(part.hash):
            return
        self._early.setdefault((part.hash, part.start), part.text)
        while (text := self._early.pop((part.hash, size), None)) is not None:
            digest.update(data := text.encode())
            size += len(data)
        self._begun[part.hash] = size, digest
        if digest.hexdigest() == part.hash:
            del self._begun[part.hash]
            self._db.execute("INSERT INTO whole VALUES (?)", (part.hash,))

    def _is_whole(self, hash: str) -> bool:
        return self._db.execute("SELECT 1 FROM whole WHERE hash = ?", (hash,)).fetchone() is not None
