"""The commands that wait for their large values to reach the server. Each has one piece out at a time. No I/O."""

import math

from epochboard.client.connection.pending import Calls, Doubt, Pending
from epochboard.client.connection.uploading import Uploading
from epochboard.schemas.base import Json
from epochboard.schemas.limits import MAX_UPLOADED_BYTES
from epochboard.schemas.refusals import Refusal

_UPLOADERS = 8
"""How many commands upload at once. Their sizes are bounded too, to half of what the server keeps for an agent."""
_PATIENT_ROUNDS = 3
"""Each piece that arrives restarts its command's timeout, but not if the upload is lost again and again."""


class Uploads:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._waiting: dict[Pending, Uploading] = {}
        self._active: dict[Pending, Pending] = {}
        """The commands that are uploading, each with its piece that is out."""
        self._moved = -math.inf
        """When a piece last arrived."""

    def begin(self, command: Pending, uploading: Uploading) -> None:
        """From the first piece, also for an upload that the server has lost."""
        self._calls.keep_back(command)
        uploading.rewind()
        self._waiting[command] = uploading
        self._start_more()

    def forget(self, command: Pending) -> None:
        self._waiting.pop(command, None)
        if (piece := self._active.pop(command, None)) is not None:
            self._calls.drop(piece)
            self._start_more()

    def excuse(self, command: Pending) -> None:
        """One that waits for room does not time out while the others' pieces arrive."""
        if command in self._waiting:
            command.started = max(command.started, self._moved)

    def piece_arrived(self, command: Pending, now: float) -> None:
        if command.uploading is not None and command.uploading.rounds <= _PATIENT_ROUNDS:
            command.started = self._moved = now

    def piece_ended(self, command: Pending, piece: Pending, outcome: Json | Refusal | Doubt) -> None:
        if self._active.get(command) is not piece or command.uploading is None:
            return
        if isinstance(outcome, Json):
            self._send_piece(command, command.uploading)
        elif isinstance(outcome, Refusal) and outcome.code == "UploadLost":
            self.begin(command, command.uploading)
        else:
            self._calls.finish(command, outcome)

    def _start_more(self) -> None:
        while self._waiting and len(self._active) < _UPLOADERS:
            command, uploading = next(iter(self._waiting.items()))
            if sum(each.uploading.size for each in (command, *self._active) if each.uploading) > MAX_UPLOADED_BYTES:
                return
            del self._waiting[command]
            self._send_piece(command, uploading)

    def _send_piece(self, command: Pending, uploading: Uploading) -> None:
        if (upload := uploading.next_piece()) is None:
            self._calls.renumber(command)
        else:
            piece = self._active[command] = self._calls.add(upload, command.started, priority=command.priority)
            piece.feeds = command
