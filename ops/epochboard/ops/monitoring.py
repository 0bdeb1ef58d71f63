"""/metrics, /healthz and /readyz. Labels are fixed words and the names of boards and triggers, and nothing else.

They answer on the server's own loop, so a server that is stuck fails its health check. Gauges are worked out
when they are asked for, and cost the commit path nothing.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from epochboard.schemas.queries import Status
from epochboard.schemas.refusals import Code
from epochboard.server.hosting.metrics import BoardVitals, Census
from epochboard.server.service import Server

# Series exist from the start, at 0, or `increase` would miss the first of each.
_CODES = get_args(Code)
_TASKS = ("running", "suspended", "invalidated")
_STARTED = ("waiting", "running", "failed")
_EFFECTS = ("waiting", "dispatched", "unknown", "undoing", "done")
_OBLIGATIONS = ("waiting", "running", "escalated")
_NEEDS = ("approval", "reconcile", "undo", "confirm", "review", "worker", "task", "erasure", "stalled")


class Monitor(Collector):
    def __init__(self) -> None:
        self.server: Server | None = None
        """Set while the server serves. Before and after, it is alive and not ready."""
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        routes = {"/metrics": self._metrics, "/healthz": self._health, "/readyz": self._readiness}
        self.app = Starlette(routes=[Route(path, answer) for path, answer in routes.items()])

    def collect(self) -> Iterator[Metric]:
        server = self.server
        connected = server is not None and server.broker_connected
        yield GaugeMetricFamily("epochboard_ready", "1 if /readyz passes.", not self._obstacles())
        yield GaugeMetricFamily("epochboard_broker_connected", "1 if the broker is connected.", connected)
        boards = server.vitals() if server else []
        yield from _of_hosts(boards)
        census, led = (
            server.census() if server else Census(),
            {each.board: each.status for each in boards if each.status},
        )
        yield from _of_all(census)
        yield from _of_leaders(led)
        yield from _of_people(led, census)

    def _obstacles(self) -> list[str]:
        return self.server.obstacles() if self.server else ["the server is starting or stopping"]

    async def _metrics(self, request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._registry), headers={"content-type": kind})

    async def _health(self, request: Request) -> Response:
        return self._verdict(["the server has failed"] if self.server and self.server.has_failed else [])

    async def _readiness(self, request: Request) -> Response:
        return self._verdict(self._obstacles(), request.query_params.get("board"))

    def _verdict(self, obstacles: list[str], asked_about: str | None = None) -> Response:
        """A board's failure is named, but is not the server's: taking the server away would fail the others too."""
        failed = self.server.census().failed if self.server else {}
        lines = [f"board {board} has failed: {cause}" for board, cause in failed.items()]
        sound = not obstacles and asked_about not in failed
        return PlainTextResponse("\n".join(["ok"] * sound + obstacles + lines) + "\n", 200 if sound else 503)


def _of_all(census: Census) -> Iterator[Metric]:
    boards = GaugeMetricFamily("epochboard_boards", "Boards, by their state on this server.", labels=["state"])
    for state, number in {"loaded": census.loaded, "asleep": census.asleep, "failed": len(census.failed)}.items():
        boards.add_metric([state], number)
    yield boards
    yield CounterMetricFamily("epochboard_loads", "How often this server has loaded a board.", census.loads)
    yield _gauge("failed", "1 while the board has failed on this server.", dict.fromkeys(census.failed, 1))


def _of_hosts(boards: list[BoardVitals]) -> Iterator[Metric]:
    loaded = [each for each in boards if each.epoch is not None]
    yield _gauge("leader", "1 if this server leads the board.", {b.board: b.role == "leader" for b in boards})
    yield _gauge("term", "Rises with each new leader.", {b.board: b.term for b in loaded})
    yield _gauge("epoch", "The last epoch that the log holds.", {b.board: b.epoch or 0 for b in loaded})
    yield _gauge("projection_lag_events", "Events not yet in the projections.", {b.board: b.lag for b in loaded})
    yield _gauge("storage_full", "1 while the log has no room.", {b.board: b.full for b in boards})
    events = CounterMetricFamily("epochboard_events", "Events that this server logged.", labels=["board"])
    commits = CounterMetricFamily("epochboard_commits", "Turns that this server committed.", labels=["board"])
    refusals = CounterMetricFamily("epochboard_refusals", "Calls that it refused.", labels=["board", "code"])
    for each in boards:
        events.add_metric([each.board], each.meter.events)
        commits.add_metric([each.board], each.meter.commits)
        for code in _CODES:
            refusals.add_metric([each.board, code], each.meter.refusals[code])
    yield from (events, commits, refusals)
    yield _histogram("batch_events", "Events in a batch.", {b.board: b.meter.batch_events for b in boards})
    yield _histogram("append_seconds", "Time to store a batch.", {b.board: b.meter.append_seconds for b in boards})


def _of_leaders(led: Mapping[str, Status]) -> Iterator[Metric]:
    both = led.items()
    yield _gauge("keys", "Keys that have a value.", {b: s.keys for b, s in both})
    yield _gauge("sessions", "Clients' sessions.", {b: s.sessions for b, s in both})
    yield _gauge("workers", "Workers that serve tools.", {b: s.workers for b, s in both})
    yield _gauge("open_turns", "Turns that have started and not ended.", {b: s.turns for b, s in both})
    yield _gauge("queued_turns", "Turns that wait for an intent.", {b: s.queued for b, s in both})
    paused = {b: s.settings.paused or bool(s.settings.paused_tools) for b, s in both}
    yield _gauge("paused", "1 if the dispatch of any tool is paused.", paused)
    yield _tally("tasks", "Live tasks.", "state", _TASKS, {b: s.tasks for b, s in both})
    yield _tally(
        "started_tasks", "Started tasks that have not ended.", "state", _STARTED, {b: s.started for b, s in both}
    )
    backlogs = {b: {each.name: each.backlog for each in s.triggers} for b, s in both}
    yield _tally("trigger_backlog", "Changes that a trigger has not handled.", "trigger", (), backlogs)
    failed = {b: {each.name: each.failed for each in s.triggers} for b, s in both}
    yield _tally("trigger_failed", "Those of them that wait for a person.", "trigger", (), failed)
    yield _tally("effects", "Live effects.", "state", _EFFECTS, {b: s.effects for b, s in both})
    yield _tally("obligations", "Open obligations.", "state", _OBLIGATIONS, {b: s.obligations for b, s in both})


def _of_people(led: Mapping[str, Status], census: Census) -> Iterator[Metric]:
    needs: dict[str, Mapping[str, int]] = {b: sleep.needs for b, sleep in census.needy.items()}
    needs |= {b: Counter(each.kind for each in s.attention) for b, s in led.items()}
    yield _tally("needs_person", "Things that need a person.", "kind", _NEEDS, needs)
    oldest = {b: sleep.since for b, sleep in census.needy.items()}
    oldest |= {b: s.attention[0].since for b, s in led.items() if s.attention}
    yield _gauge("needs_person_since_timestamp_seconds", "When the oldest of them arose.", oldest)


def _gauge(name: str, help: str, by_board: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"epochboard_{name}", help, labels=["board"])
    for board, value in by_board.items():
        family.add_metric([board], value)
    return family


def _tally(name: str, help: str, label: str, usual: tuple[str, ...], counts: Mapping[str, Mapping[str, int]]) -> Metric:
    family = GaugeMetricFamily(f"epochboard_{name}", help, labels=["board", label])
    for board, found in counts.items():
        for word, number in {**dict.fromkeys(usual, 0), **found}.items():
            family.add_metric([board, word], number)
    return family


def _histogram(name: str, help: str, by_board: Mapping[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"epochboard_{name}", help, labels=["board"])
    for board, histogram in by_board.items():
        for collected in histogram.collect():
            for sample in collected.samples:
                if not sample.name.endswith("_created"):
                    family.add_sample(sample.name, {"board": board, **sample.labels}, sample.value)
    return family
