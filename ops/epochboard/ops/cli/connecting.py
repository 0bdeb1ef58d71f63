"""Reaching a board, to look or to act.

Looking logs nothing, and creates neither a board nor a folder. On the folder of a stopped server it runs a
read-only server of its own, which holds the folder until the command ends. Acting needs a running server.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from time import monotonic
from weakref import WeakSet

from epochboard.client.connection.link import Link, open_link
from epochboard.client.connection.target import parse
from epochboard.client.errors import InvalidInput, refusal_of
from epochboard.client.values import check_name, check_seconds
from epochboard.ops.cli.failures import Failure, NoBoardYet, WrongUse
from epochboard.ops.cli.options import Actor, Place, data_folder, user_name
from epochboard.ops.cli.output import note, shell_word
from epochboard.projections.disk import is_locked
from epochboard.schemas.queries import Get, Page
from epochboard.schemas.subjects import sender_of_user

_POLL = 0.01
_READ_ONLY: WeakSet[Link] = WeakSet()


@asynccontextmanager
async def look(place: Place) -> AsyncIterator[Link]:
    """A link without a session, to a board that exists."""
    async with look_or_wait(place) as link:
        await require_board(place, link)
        yield link


@asynccontextmanager
async def look_or_wait(place: Place) -> AsyncIterator[Link]:
    """Like `look`, but the board need not exist: see `board_exists`."""
    target = _checked_target(place)
    deadline = monotonic() + place.timeout
    async with AsyncExitStack() as stack:
        while (link := await _running(stack, place, target, deadline)) is None:
            if url := await _serve_read_only(stack, Path(target), deadline):
                link = await stack.enter_async_context(_sessionless(place, url))
                _READ_ONLY.add(link)
                break
        yield link


@asynccontextmanager
async def act(place: Place, actor: Actor, *, create: bool = False) -> AsyncIterator[Link]:
    """A link with a session, in the actor's name. A board that does not exist is refused unless `create`."""
    target = _checked_target(place)
    agent = actor.acting_as if is_issued(target) or actor.acting_as is not None else user_name()
    if agent is not None:
        check_name(agent, "an agent")
    async with AsyncExitStack() as stack:
        link = await _running(stack, place, target, monotonic() + place.timeout)
        if link is None:
            raise Failure(f"No server is running on {target}. Start one with `{serve_command(Path(target))}`.")
        if not create:
            await require_board(place, link, acting=True)
        elif not await board_exists(link) and link.sender.board != "default":
            note(f"Creating the board {link.sender.board!r}.")
    async with open_link(target, agent=agent, board=place.board, timeout=place.timeout, create=create) as link:
        yield link


@asynccontextmanager
async def ask_server(place: Place, *, acting: bool = False, agent: str | None = None) -> AsyncIterator[Link]:
    """A link for the calls that are for the server itself. Unless it is `acting`, a stopped server's folder will do."""
    target = _checked_target(place)
    async with look_or_wait(place) as link:
        if link.sender.role != "operator":
            raise Failure("This credential is for one board. Use the operator's URL, or the server's data folder.")
        if acting and is_stopped(link):
            raise Failure(f"No server is running on {target}. Start one with `{serve_command(Path(target))}`.")
        async with link.to_server(check_name(agent or user_name(), "an agent")) as server:
            yield server


def served_target(place: Place) -> str | Path:
    """For a command that serves others, and connects only once they call."""
    target = place.target
    check_seconds(place.timeout, "--timeout")
    if isinstance(target, str):
        parse(target)
    elif not (target / "url").is_file():
        raise Failure(f"No server has run in {target}. Start one with `{serve_command(target)}`.")
    return target


def is_issued(target: str | Path) -> bool:
    """Whether it is an agent's credential, which has a name of its own."""
    return isinstance(target, str) and sender_of_user(parse(target).user or "") is not None


def is_stopped(link: Link) -> bool:
    """Whether this command is looking at a stopped server's folder, where nothing can change."""
    return link in _READ_ONLY


async def board_exists(link: Link) -> bool:
    try:
        await link.call(Get(()), Page)
    except InvalidInput as error:
        if (refusal := refusal_of(error)) is not None and refusal.no_board:
            return False
        raise
    return True


def serve_command(folder: Path) -> str:
    return "epochboard serve" + ("" if folder == data_folder(None) else f" --data {shell_word(str(folder))}")


def _checked_target(place: Place) -> str | Path:
    target = place.target
    check_seconds(place.timeout, "--timeout")
    if place.board is not None:
        check_name(place.board, "a board")
    if isinstance(target, Path) and target.is_file():
        raise WrongUse(f"{target} is a file. --data takes the server's data folder.")
    if isinstance(target, Path) and not any((target / name).exists() for name in ("lock", "url", "nats")):
        found = f"No server has run in {target}" if target.exists() else f"There is no data folder at {target}"
        raise Failure(f"{found}. Start one with `{serve_command(target)}`, or name another with --data or --url.")
    return target


def _sessionless(place: Place, target: str | Path) -> AbstractAsyncContextManager[Link]:
    return open_link(target, board=place.board, timeout=place.timeout, session=False)


async def _running(stack: AsyncExitStack, place: Place, target: str | Path, deadline: float) -> Link | None:
    """A link to the running server, or None once it is plain that the folder has none."""
    # A folder without a broker of its own names an existing one, where another server may be leading.
    if isinstance(target, str) or ((target / "url").exists() and not (target / "nats").exists()):
        return await stack.enter_async_context(_sessionless(place, target))
    async with AsyncExitStack() as attempt:
        link = None
        # The owner may be a server that is starting or stopping, or another command that is looking.
        while is_locked(target / "lock"):
            if link is None and (target / "url").exists():
                link = await attempt.enter_async_context(_sessionless(place, target))
            if link is not None and link.connected:
                await stack.enter_async_context(attempt.pop_all())
                return link
            if monotonic() >= deadline:
                owner = (target / "lock").read_text(errors="replace").strip() or "another process"
                raise Failure(f"{target} is held by {owner}, which does not answer yet. Try again, or raise --timeout.")
            await asyncio.sleep(_POLL)
    return None


async def _serve_read_only(stack: AsyncExitStack, folder: Path, deadline: float) -> str | None:
    """None if another process took the folder first."""
    from epochboard.ops.cli.logs import configure_logs
    from epochboard.server.errors import FolderInUse
    from epochboard.server.options import Options
    from epochboard.server.service import running

    if not (folder / "nats").is_dir():
        raise Failure(f"No server has run in {folder}. Start one with `{serve_command(folder)}`.")
    configure_logs("text", "warning", unless_configured=True)
    try:
        return (await stack.enter_async_context(running(folder, Options(read_only=True)))).url
    except FolderInUse:
        if monotonic() >= deadline:
            raise
        return None


async def require_board(place: Place, link: Link, *, acting: bool = False) -> None:
    """Raises `NoBoardYet` for the default board, and a plain failure for any other name, which may be mistyped."""
    if await board_exists(link):
        return
    name, others = link.sender.board, ""
    if isinstance(target := place.target, Path):
        from epochboard.server.folder import DataFolder

        boards = DataFolder(target).boards()
        if boards:
            others = f" The boards here are: {', '.join(boards)}. Name one with --board."
    if name != "default":
        raise Failure(
            f"There is no board named {name!r}.{others or ' A board is created when a client connects to it.'}"
        )
    raise (Failure if acting else NoBoardYet)(
        f"The board 'default' is empty: nothing has been written to it yet.{others}"
    )
