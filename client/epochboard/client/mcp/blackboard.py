"""The board as MCP tools. Each tool is a struct: its docstring and fields are what the model is shown.

They read, search and write keys, and start tasks. None repairs, approves or governs, whatever the credential could do.
"""

import asyncio
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from msgspec import Meta, Struct

from epochboard.client.board import Board, link_of
from epochboard.client.errors import CausalCascade, CommitUnknown, EpochboardError, InvalidInput, refusal_of
from epochboard.client.mcp.conversation import Conversation, Edit, Edits, Embedded, Refused
from epochboard.client.mcp.conversation import Start as Starting
from epochboard.client.mcp.stdio import VERSION, answer, over_stdio, refusal

MAX_CONVERSATIONS = 1000
_INSTRUCTIONS = (
    "A board of JSON values that other agents also change. Read what you need, then write: there is nothing to begin. "
    "A write is refused if something that you read has changed, and the refusal shows how. Revise, and write again."
)

AllowStale = Annotated[bool, Meta(description="Also accept derived entries whose sources have since changed.")]


class _Call(Struct, kw_only=True, forbid_unknown_fields=True):
    conversation: Annotated[
        str, Meta(max_length=200, description="Leave out, unless you were given a name: then give it in every call.")
    ] = ""

    async def perform(self, conversation: Conversation) -> dict[str, Any]:
        raise NotImplementedError


class Get(_Call):
    """Read keys from the shared board. Your later writes are checked against what you read, missing keys too."""

    keys: Annotated[list[str], Meta(min_length=1)]
    allow_stale: AllowStale = False

    async def perform(self, conversation: Conversation) -> dict[str, Any]:
        found = await conversation.get(self.keys, self.allow_stale)
        missing = [key for key in self.keys if key not in found]
        return {"entries": msgspec.to_builtins(list(found.values())), "missing": missing}


class Scan(_Call):
    """Read the keys that start with a prefix, in order. Any change under it, also a new key, refuses your next write.

    If `more` is true, call again with `after` set to the last key.
    """

    prefix: str = ""
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    allow_stale: AllowStale = False

    async def perform(self, conversation: Conversation) -> dict[str, Any]:
        entries, more = await conversation.scan(self.prefix, self.after, self.limit, self.allow_stale)
        return {"entries": msgspec.to_builtins(entries), "more": more}


class Search(_Call):
    """Find the entries under a prefix whose vectors are nearest to this one, best first.

    Your next write is refused if a hit has changed, or if another entry has come to be one.
    """

    prefix: str
    vector: Annotated[list[float], Meta(min_length=1)]
    k: Annotated[int, Meta(ge=1, le=100)] = 10
    min_score: Annotated[float, Meta(ge=-1, le=1, description="The least cosine of a hit.")] | None = None

    async def perform(self, conversation: Conversation) -> dict[str, Any]:
        hits = await conversation.search(self.prefix, self.vector, self.k, self.min_score)
        return {"hits": [{**msgspec.to_builtins(entry), "score": score} for entry, score in hits]}


class Release(_Call):
    """Say that your next writes do not depend on anything that you have read so far. Call it between unrelated jobs."""

    async def perform(self, conversation: Conversation) -> dict[str, Any]:
        await conversation.release()
        return {"released": True}


class _Writing(_Call, kw_only=True):
    seen_refusal: Annotated[str, Meta(description="After a refusal: its id, once you have taken it into account.")] = ""

    def as_edits(self) -> Edits:
        raise NotImplementedError

    async def perform(self, conversation: Conversation) -> dict[str, Any]:
        return {"epoch": await conversation.write(self.as_edits(), self.seen_refusal)}


class Put(_Writing):
    """Set a key to a JSON value. Refused, with what changed, if anything that you read is out of date."""

    key: str
    value: Any
    vector: Annotated[list[float], Meta(description="Its embedding, for board_search.")] = []

    def as_edits(self) -> Edits:
        if self.vector:
            return [Embedded("put", self.key, self.value, tuple(self.vector))]
        return [Edit("put", self.key, self.value)]


class Delete(_Writing):
    """Remove a key. Refused, with what changed, if anything that you read is out of date."""

    key: str

    def as_edits(self) -> Edits:
        return [Edit("delete", self.key)]


class Append(_Writing):
    """Add an item to the list at a key. You need not read it first, and others' appends do not conflict with yours."""

    key: str
    item: Any

    def as_edits(self) -> Edits:
        return [Edit("append", self.key, self.item)]


class Increment(_Writing):
    """Add to the number at a key. You need not read it first, and others' increments do not conflict with yours."""

    key: str
    by: int | float = 1

    def as_edits(self) -> Edits:
        return [Edit("increment", self.key, self.by)]


class Write(_Writing):
    """Make several edits, all or none. An edit's `value` is what to put, the item to append, or the number to add."""

    edits: Annotated[list[Edit], Meta(min_length=1)]

    def as_edits(self) -> Edits:
        return self.edits


class Start(_Writing):
    """Start a task, which a worker that serves its function then runs. The same id again starts nothing more.

    Refused, with what changed, if anything that you read is out of date.
    """

    function: str
    id: Annotated[str, Meta(description="Names this piece of work on the whole board, such as follow-up:7.")]
    args: dict[str, Any] = {}

    def as_edits(self) -> Edits:
        return [Starting(self.function, self.args, self.id)]


_TOOLS = {
    f"board_{kind.__name__.lower()}": kind
    for kind in (Get, Scan, Search, Put, Delete, Append, Increment, Write, Start, Release)
}


def _described(name: str, kind: type[_Call]) -> types.Tool:
    _, shapes = msgspec.json.schema_components([kind])
    schema = {key: value for key, value in shapes[kind.__name__].items() if key not in ("title", "description")}
    if kind is Write:  # Some hosts do not follow references.
        schema["properties"]["edits"]["items"] = shapes["Edit"]
    hints = types.ToolAnnotations(read_only_hint=not issubclass(kind, _Writing), open_world_hint=False)
    return types.Tool(name=name, description=inspect.getdoc(kind), input_schema=schema, annotations=hints)


def _told(refused: Refused) -> types.CallToolResult:
    changes = [
        {"key": key, "seen": each.seen, "now": each.now, "agent": each.agent, "epoch": each.epoch}
        for key, each in refused.changes.items()
    ]
    for change in changes:
        if change["seen"] is msgspec.UNSET:
            del change["seen"]
    why = refused.reason or "The board has changed since you read it: see `changes`."
    advice = f"Revise your write, and send it with seen_refusal={refused.id!r}"
    advice += ", or read the changed keys again first." if changes else "."
    return refusal(refused.code, f"Nothing was written. {why} {advice}", changes=changes, refusal=refused.id)


class Blackboard:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._conversations: dict[str, Conversation] = {}
        self._writing: set[asyncio.Task[types.CallToolResult]] = set()

    def use(self, board: Board) -> None:
        """The same agent's connection, or one that has replaced it."""
        if link_of(board) is not link_of(self._board):
            self._board = board
            for conversation in self._conversations.values():
                conversation.move_to(board)

    async def call_tool(self, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in _TOOLS:
            return refusal(InvalidInput.code, f"There is no tool {params.name!r}. There are {', '.join(_TOOLS)}.")
        try:
            call = msgspec.convert(params.arguments or {}, _TOOLS[params.name])
        except msgspec.ValidationError as error:
            return refusal(InvalidInput.code, f"The arguments do not fit {params.name}: {error}.")
        if not isinstance(call, _Writing):
            return await self._perform(call)
        # A host's cancellation cannot recall a commit, so the write is seen through.
        writing = asyncio.create_task(self._perform(call))
        self._writing.add(writing)
        writing.add_done_callback(self._writing.discard)
        return await asyncio.shield(writing)

    async def _perform(self, call: _Call) -> types.CallToolResult:
        try:
            conversation = self._conversation(call.conversation)
            async with conversation.lock:
                return answer(await call.perform(conversation))
        except Refused as refused:
            return _told(refused.with_traceback(None))
        except CommitUnknown as error:
            if error.turn is None:
                return refusal("Unavailable", "The board did not answer. Try again later.")
            message = "The board did not answer, so your last write may or may not stand."
            if not conversation.in_doubt:
                return refusal(error.code, f"{message} Read its keys to find out. Sent again, it would be made again.")
            return refusal(error.code, f"{message} Send exactly that write again to find out.")
        except CausalCascade as error:
            return refusal(error.code, _cascade(error))
        except EpochboardError as error:
            return refusal(error.code, error.message)

    def _conversation(self, name: str) -> Conversation:
        if name not in self._conversations:
            known = self._conversations.items()
            self._conversations = {name: each for name, each in known if each.lock.locked() or not each.is_empty}
            if len(self._conversations) >= MAX_CONVERSATIONS:
                raise InvalidInput(f"{MAX_CONVERSATIONS} conversations have reads. End one with board_release.")
            self._conversations[name] = Conversation(self._board)
        return self._conversations[name]


def server_of(blackboard: Callable[[ServerRequestContext[Any]], Blackboard]) -> Server[Any]:
    async def list_tools(_context: ServerRequestContext[Any], _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(name, kind) for name, kind in _TOOLS.items()])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        return await blackboard(context).call_tool(params)

    return Server(
        "epochboard", version=VERSION, instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )


async def serve_board(board: Board) -> None:
    tools = Blackboard(board)
    await over_stdio(server_of(lambda _: tools))


def _cascade(error: CausalCascade) -> str:
    """The board's advice on a stale entry is in Python's terms. Only that refusal is hopeless and shows changes."""
    found = refusal_of(error)
    if found is None or not (found.hopeless and found.changes):
        return error.message
    return (
        f"{found.changes[0].resource!r} is stale: something it was derived from has changed. "
        "Derive it again, or read it with allow_stale."
    )
