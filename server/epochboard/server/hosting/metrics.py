"""What a board has done on this server, counted once a batch. It holds numbers and refusal codes, never users' text."""

from collections import Counter
from dataclasses import dataclass, field
from operator import countOf

import msgspec
from prometheus_client import Histogram

from epochboard.schemas.boards import Sleep
from epochboard.schemas.events import Committed
from epochboard.schemas.queries import Status
from epochboard.server.core.sequencer import Output

_EVENTS = (1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000)
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class _Coded(msgspec.Struct):
    code: str


_decode_refusal = msgspec.json.Decoder(_Coded).decode


def _histogram(name: str, bounds: tuple[float, ...], board: str) -> Histogram:
    """In no registry, so it goes with its board. The label keeps boards apart in the library's multiprocess mode."""
    return Histogram(f"epochboard_{name}", "", ["board"], buckets=bounds, registry=None).labels(board)


class Meter:
    def __init__(self, board: str) -> None:
        self.events = 0
        self.commits = 0
        self.refusals: Counter[str] = Counter()
        self.batch_events = _histogram("batch_events", _EVENTS, board)
        self.append_seconds = _histogram("append_seconds", _SECONDS, board)

    def count(self, out: Output, seconds: float) -> None:
        """A step whose batch is stored, which took that long."""
        if events := out.batch.events:
            self.events += len(events)
            self.commits += countOf(map(type, events), Committed)
            self.batch_events.observe(len(events))
            self.append_seconds.observe(seconds)
        for answers in out.answers.values():
            for answer in answers:
                if answer.status == "refused":
                    self.refusals[_decode_refusal(answer.body).code] += 1


@dataclass(frozen=True)
class Census:
    """The boards that a server knows."""

    loaded: int = 0
    loads: int = 0
    """Since the start."""
    asleep: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    """With their causes."""
    needy: dict[str, Sleep] = field(default_factory=dict)
    """Those that sleep and need a person. Of a cluster's servers only one has them, so that each counts once."""


@dataclass(frozen=True)
class BoardVitals:
    """Of a board that is loaded."""

    board: str
    role: str
    full: bool
    meter: Meter
    epoch: int | None
    """The last that the log has acknowledged. None while the board loads."""
    term: int
    lag: int
    status: Status | None
    """Only where this server leads, so that a sum over servers counts each board once."""
