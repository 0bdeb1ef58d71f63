"""Turns that their clients have lately ended, so that an earlier call that comes late does not open one again.

Such a call was overtaken in a queue, or lost and sent again. Nobody would end the turn a second time, and it might
hold a key. Nothing here is logged, so a new leader knows only of the endings in its own term.
"""

from epochboard.server.core.model.state import State

_SPARE = 256


class Endings:
    def __init__(self, state: State) -> None:
        self._state = state
        self._seqs: dict[tuple[int, str], int] = {}
        """By session and turn, the highest number of a call that ended it."""
        self._most = _SPARE

    def note(self, session: int, turn: str, seq: int) -> None:
        if self._seqs.setdefault((session, turn), seq) < seq:
            self._seqs[session, turn] = seq
        if len(self._seqs) > self._most:
            self._forget_the_past()

    def came_after(self, session: int, turn: str, seq: int) -> bool:
        """Whether a later call than this one has ended the turn."""
        return self._seqs.get((session, turn), 0) > seq

    def _forget_the_past(self) -> None:
        """No call at or below its session's watermark ever runs."""
        sessions = self._state.sessions
        self._seqs = {
            key: seq for key, seq in self._seqs.items() if (each := sessions.get(key[0])) and seq > each.watermark
        }
        self._most = 2 * len(self._seqs) + _SPARE
