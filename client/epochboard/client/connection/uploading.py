"""The large values of one command, which go to the server ahead of it, a piece at a time. No I/O."""

import secrets
from typing import Any, NamedTuple

from epochboard.schemas import large
from epochboard.schemas.base import Json
from epochboard.schemas.commands import Staging
from epochboard.schemas.limits import LARGE_BYTES, MAX_UPLOADED_BYTES, PIECE_BYTES
from epochboard.schemas.records import Definition
from epochboard.schemas.refusals import invalid
from epochboard.schemas.wire import Call, Upload


class _Value(NamedTuple):
    id: str
    data: Json
    tool: tuple[str, str]


class Uploading:
    def __init__(self, call: Call) -> None:
        self._values: list[_Value] = []
        self.call = large.map_values(call, self._set_aside)
        """With an upload's id in the place of each large value."""
        self.ids = tuple(each.id for each in self._values)
        self.size = sum(len(each.data) for each in self._values)
        self.rounds = 0
        self._index = self._start = 0
        if self.size > MAX_UPLOADED_BYTES:
            raise invalid(f"A command's large values take at most {MAX_UPLOADED_BYTES} bytes; these take {self.size}.")

    def _set_aside(self, value: Json, container: Any) -> Json:
        if len(value) <= LARGE_BYTES or isinstance(container, Definition):
            return value
        tool = (container.tool, container.fingerprint) if isinstance(container, Staging) else ("", "")
        # Random, so that no value of the user's is equal to it.
        self._values.append(_Value(secrets.token_hex(12), value, tool))
        return Json(f'"{self._values[-1].id}"')

    def rewind(self) -> None:
        self._index = self._start = 0
        self.rounds += 1

    def next_piece(self) -> Upload | None:
        if self._index == len(self._values):
            return None
        (id, data, tool), start = self._values[self._index], self._start
        self._start += PIECE_BYTES
        if self._start >= len(data):
            self._index, self._start = self._index + 1, 0
        return Upload(id, len(data), start, bytes(memoryview(data)[start : start + PIECE_BYTES]), *tool)
