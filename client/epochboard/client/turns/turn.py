"""A turn as its user sees it. It checks what it is given, and leaves the rest to its state and its driver.

Nothing that it buffers leaves this process before its commit.
"""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from time import monotonic, time_ns
from types import TracebackType
from typing import Any, Self, Unpack

from msgspec.structs import replace
from typing_extensions import TypeForm

import epochboard
from epochboard.client import tracing, values
from epochboard.client.connection.link import Link
from epochboard.client.connection.paging import KEYS_PER_CALL
from epochboard.client.context import Enclosing, current_turn
from epochboard.client.effects import DEFAULT_WAIT, EffectHandle
from epochboard.client.errors import CommitUnknown, Conflict, InvalidInput
from epochboard.client.results import Entry, ToolInfo, entry_of, tool_of
from epochboard.client.staged import Staged
from epochboard.client.tools.definition import AnyTool, Tool, identify, signature_of
from epochboard.client.turns import commit, intents, notice, reads, searching
from epochboard.client.turns.driver import Driver
from epochboard.client.turns.positions import Positions
from epochboard.client.turns.scope import TaskScope
from epochboard.client.turns.searching import Hit, Vector
from epochboard.client.turns.starts import Startable, TaskHandle, starting
from epochboard.client.turns.state import TurnState
from epochboard.client.turns.terms import StartOptions
from epochboard.client.values import UNTYPED, V, check_key, check_keys, check_prefix, decode, encode
from epochboard.client.watch import Change, cause_of
from epochboard.schemas import commands
from epochboard.schemas.assignments import Receive, Received, of_task
from epochboard.schemas.base import Done
from epochboard.schemas.commands import Held, Staging
from epochboard.schemas.footprints import Cause, Claim, Origin, Write
from epochboard.schemas.records import Priority

_ORIGINS = ("model", "user", "retrieved", "derived")


class Turn:
    conflict: Conflict | None = None
    """In `run`, why the previous attempt was refused."""
    _outer: Enclosing | None = None
    _span: tracing.Span | None = None

    def __init__(
        self,
        link: Link,
        task: TaskScope | None = None,
        cause: Change | int | None = None,
        max_loops: int = 8,
        priority: Priority | None = None,
        subject: str | None = None,
        driver: Callable[[Link, TurnState, Priority | None], Driver] = Driver,
    ) -> None:
        self.id = link.new_id()
        self._task = task
        self._state = state = TurnState(self.id, None if task is None else task.require_held(), time_ns())
        self._driver = driver(link, state, priority)
        if max_loops != 8:
            state.max_loops = values.check_count(max_loops, "max_loops")
        if priority is not None:
            values.check_priority(priority)
        if subject is not None:
            state.subject = check_key(subject, "subject")
        if isinstance(cause, Change):
            state.cause, state.then = cause_of(cause)
        elif cause is not None:
            state.cause = Cause(values.check_count(cause, "A cause that is not a Change is an epoch, which", 1))

    def __repr__(self) -> str:
        return f"<Turn {self._state.id} {self._state.phase}>"

    async def __aenter__(self) -> Self:
        if self._state.phase != "open":
            self._state.require_open()
        self._outer = current_turn.get()
        current_turn.set(self)
        self._span = tracing.begin("turn", self._driver.link.sender)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        current_turn.set(self._outer)
        try:
            if error is not None:
                await commit.leave(self._driver, error)
            elif self._state.phase != "aborted":
                try:
                    await self.commit()
                except BaseException as failure:
                    error = failure
                    await commit.leave(self._driver, failure)
                    raise
        finally:
            if self._span is not None:
                end_span(self._span, self, error)
            error = None  # Its traceback holds this frame.

    @property
    def epoch(self) -> int | None:
        """The epoch of its commit; None if it has not committed, or if that is not known yet."""
        return commit.epoch_of(self._driver)

    async def get(
        self,
        key: str,
        default: Any = None,
        allow_growth: bool = False,
        allow_stale: bool = False,
        *,
        type: TypeForm[V] = UNTYPED,
    ) -> V:
        """A recorded read, also when the key is missing."""
        key = check_key(key)
        await reads.read(self._driver, (key,), allow_growth, allow_stale)
        version = reads.view(self._driver, key, allow_stale)
        value: V = default if version is None else decode(version.value, type, key)
        return value

    async def entry(
        self, key: str, allow_growth: bool = False, allow_stale: bool = False, *, type: TypeForm[V] = UNTYPED
    ) -> Entry[V] | None:
        key = check_key(key)
        await reads.read(self._driver, (key,), allow_growth, allow_stale)
        version = reads.view(self._driver, key, allow_stale)
        return None if version is None else entry_of(version, type)

    async def get_many(
        self, keys: Iterable[str], allow_growth: bool = False, allow_stale: bool = False, *, type: TypeForm[V] = UNTYPED
    ) -> dict[str, V]:
        """Values by key. Missing keys are recorded as read, and left out."""
        keys = check_keys(keys)
        for start in range(0, len(keys), KEYS_PER_CALL):
            await reads.read(self._driver, keys[start : start + KEYS_PER_CALL], allow_growth, allow_stale)
        return reads.values_of(self._driver, keys, allow_stale, type)

    async def scan(
        self, prefix: str = "", allow_growth: bool = False, allow_stale: bool = False, *, type: TypeForm[V] = UNTYPED
    ) -> dict[str, V]:
        """Values by key, in order. A new key under the prefix makes the turn stale, unless `allow_growth`."""
        keys = await reads.scan(self._driver, check_prefix(prefix), bool(allow_growth), bool(allow_stale))
        return reads.values_of(self._driver, keys, allow_stale, type)

    async def search(
        self, prefix: str, vector: Vector, k: int = 10, min_score: float | None = None, *, type: TypeForm[V] = UNTYPED
    ) -> list[Hit[V]]:
        """The nearest entries, best first. The turn is stale if a hit changes, or if another entry comes to be one."""
        question = searching.question_of(prefix, vector, k, min_score)
        return searching.hits_of(await searching.inside(self._driver, question), type)

    def put(
        self,
        key: str,
        value: Any,
        origin: Origin = "model",
        ttl: float | None = None,
        *,
        vector: Vector | Iterable[Vector] | None = None,
    ) -> None:
        if origin != "model":
            values.check_choice(origin, _ORIGINS, "origin")
        if ttl is not None:
            ttl = values.check_seconds(ttl, "ttl")
        vectors = () if vector is None else searching.vectors_of(vector)
        self._write(Write(check_key(key), "put", encode(value), origin, ttl, self._state.rebases, vectors))

    def delete(self, key: str) -> None:
        self._write(Write(check_key(key), "delete", rebases=self._state.rebases))

    def append(self, key: str, item: Any, origin: Origin = "model") -> None:
        values.check_choice(origin, _ORIGINS[:3], "The origin of an item")
        self._write(Write(check_key(key), "append", encode(item, "item"), origin, None, self._state.rebases))

    def increment(self, key: str, by: int | float = 1) -> None:
        if isinstance(by, bool) or not isinstance(by, int | float):
            raise InvalidInput(f"An increment is an int or a float; got {type(by).__name__}.")
        self._write(Write(check_key(key), "increment", encode(by, "increment"), rebases=self._state.rebases))

    def derive(
        self, key: str, value: Any, ttl: float | None = None, *, vector: Vector | Iterable[Vector] | None = None
    ) -> None:
        """Puts an entry that turns stale when anything that this turn read changes."""
        self.put(key, value, "derived", ttl, vector=vector)

    def stage(
        self,
        tool: AnyTool,
        args: Any = None,
        *,
        key: str | None = None,
        resources: Iterable[str] = (),
        cost: Mapping[str, values.Amount] | None = None,
        basis: Iterable[str] | None = None,
        watch_basis: float | None = None,
        on_success: bool = False,
        parallel: bool = False,
    ) -> EffectHandle:
        """An effect that is logged with this turn's commit, and runs after it."""
        self._state.require_open()
        # What a listing showed is pinned whole. Code that has the tool itself rests only on its contract.
        name, fingerprint = (tool.name, tool.contract) if isinstance(tool, Tool) else identify(tool)
        arguments = encode({} if args is None else args, f"arguments object of {name}", arguments=True)
        if not bytes(arguments).startswith(b"{"):
            raise InvalidInput(f"The arguments of {name} are a dict, a Struct, a dataclass or a pydantic model.")
        signature = signature_of(tool) if isinstance(tool, Tool) else None
        if signature is not None:
            signature.bind(arguments)
        staging = Staging(
            name,
            arguments,
            fingerprint,
            "" if key is None else check_key(key, "business key"),
            resources=check_keys(resources, "resource") if resources else (),
            cost={} if cost is None else values.check_amounts(cost),
            basis=None if basis is None else check_keys(basis),
            watch_basis=values.check_seconds(watch_basis, "watch_basis", zero=True) if watch_basis else 0.0,
            deferred=bool(on_success),
            parallel=bool(parallel),
        )
        staged, state, task = Staged(staging, None if signature is None else signature.read), self._state, self._task
        if key is None or task is not None:
            if state.positions is None:
                state.positions = Positions(self.id) if task is None else task.positions_here()
            place = state.positions.count(name) if task is None else task.place(state.positions, name, arguments, key)
            staged.staging = replace(staging, position=place.position, branch=place.branch, in_doubt=place.in_doubt)
            staged.give_back = place.give_back
        state.staged += (staged,)
        self._driver.announce()
        return EffectHandle(self._driver.link, staged, None if task is None else task.nearest_held)

    def start(
        self, function: Startable | str, args: Any = None, *, id: str, **options: Unpack[StartOptions]
    ) -> TaskHandle:
        """A task that is logged with this turn's commit, and that any worker that serves its function then runs."""
        link = self._driver.link
        self._state.require_open()
        self._state.starts += (starting(link, function, args, id, options, self._driver.priority),)
        return handle_of(link, id, self._task)

    def plan(self, name: AnyTool) -> None:
        """Names a tool that the turn counts on without staging it."""
        self._state.require_open()
        tool, fingerprint = identify(name)
        self._state.planned = {**self._state.planned, tool: fingerprint}
        self._driver.announce()

    async def tools(self) -> list[ToolInfo]:
        """The tools that the turn may call. It is refused if one that it then uses has changed."""
        state = self._state
        state.require_open()
        if state.tools is None:
            listing = commands.ListTools(turn=self.id, known=state.known, task=state.held)
            listed = await self._driver.ask(listing, commands.Tools)
            state.tools = state.tools or listed
        return [tool_of(tool) for tool in state.tools.tools]

    async def intend(self, *keys: str, wait: float | None = None) -> None:
        """Reserves keys to write. Past `wait` the turn gives up all that it has reserved, and raises `Busy`."""
        self._state.require_open()
        deadline = monotonic() + values.check_wait(wait)
        if keys:
            await intents.reserve(self._driver, Claim(check_keys(keys)), deadline=deadline)

    async def observe(
        self,
        resource: str,
        fingerprint: str | Callable[[], str | Awaitable[str]],
        wait: float | None = DEFAULT_WAIT,
    ) -> None:
        """Records a read of an outside resource. A function is asked for the fingerprint once nothing acts on it."""
        await self._driver.observe(resource, fingerprint, wait)

    def files(self, root: str | os.PathLike[str], namespace: str | None = None) -> "epochboard.client.Files":
        """The files under a folder, in this turn's footprint. `namespace` names the folder in place of its path."""
        from epochboard.client.files.workspace import Workspace

        driver = self._driver
        self._state.require_open()
        if driver.workspace is None:
            driver.workspace = Workspace(driver)
        return driver.workspace.files(root, namespace)

    async def until_stale(self) -> Conflict:
        """Returns the conflict as soon as the turn can no longer commit."""
        return await notice.until_stale(self._driver)

    async def rebase(self) -> None:
        """Moves to the versions that the last conflict showed. Keeps the buffered writes, and drops staged effects."""
        state, driver = self._state, self._driver
        state.require_open()
        if state.shown is None:
            raise InvalidInput("There is no conflict to rebase on. Rebase after StaleGeneration or WriteConflict.")
        epoch, shown = state.shown
        await driver.ask(commands.Rebase(epoch, turn=self.id, known=state.known, task=state.held), Done)
        state.rebase(shown)
        if driver.workspace is not None:
            driver.workspace.rebase()

    async def commit(self) -> int:
        """All or nothing. Returns the epoch, once the turn's files are written."""
        try:
            return await commit.commit(self._driver)
        except CommitUnknown as error:
            error.turn = self
            raise

    async def abort(self) -> None:
        """Ends the turn with nothing written. If its commit may have left, this first finds out what became of it."""
        await commit.abort(self._driver)

    def _write(self, write: Write) -> None:
        if self._state.phase != "open":
            self._state.require_open()
        self._state.footprint.write(write)
        if self._driver.news is not None:
            self._driver.announce()

    def _hand(self, effect: str, place: object, caller: Held | None) -> None:
        # A task's own calls are in its turns' lineage already.
        if self._driver.link.place == place and (caller is None or self._state.held != caller):
            self._state.hand(effect)


def handle_of(link: Link, id: str, starter: TaskScope | None = None) -> TaskHandle:
    """Its result is recorded as read by the turn that asks for it, or else by the task that started it."""

    async def receive(turn: Turn) -> None:
        state = state_of(turn)
        await driver_of(turn).ask(Receive(of_task(id), turn=turn.id, known=state.known, task=state.held), Received)

    async def shown() -> None:
        turn = enclosing_turn()
        if turn is not None and state_of(turn).phase == "open" and driver_of(turn).link.place == link.place:
            await receive(turn)
        elif starter is not None and starter.held is not None:
            async with Turn(link, starter) as turn:
                state_of(turn).is_call = True
                await receive(turn)

    return TaskHandle(link, id, shown, starter)


def state_of(turn: Turn) -> TurnState:
    """For this project's tasks and adapters, as is `driver_of`. They are no part of the public surface."""
    return turn._state  # noqa: SLF001


def has_changes(turn: Turn) -> bool:
    """Whether it holds more than reads: a write, an effect, a start or an edit of a file."""
    state, workspace = state_of(turn), driver_of(turn).workspace
    return bool(state.footprint.writes or state.staged or state.starts or (workspace and workspace.has_edits))


def end_span(span: tracing.Span, turn: Turn, error: BaseException | None) -> None:
    state = state_of(turn)
    span.end(error, turn=turn.id, epoch=turn.epoch, task=state.held.id if state.held else "", step=state.step)


def driver_of(turn: Turn) -> Driver:
    return turn._driver  # noqa: SLF001


def enclosing_turn() -> Turn | None:
    """The turn whose block or function the running code is inside."""
    turn = current_turn.get()
    return turn if isinstance(turn, Turn) else None
