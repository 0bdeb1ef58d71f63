"""Which servers may still have files of a board's earlier log.

On a shared broker each server enrols its data folder before it copies anything, and stays enrolled while it is down.
It is then asked, and answers from its disk. Silence counts as a copy, until an operator says that the folder is gone.
"""

import asyncio
import re
import secrets
import socket
from collections.abc import Callable

from anyio.abc import TaskGroup

from epochboard.schemas.refusals import invalid
from epochboard.schemas.subjects import PEERS, is_name
from epochboard.server.folder import DataFolder, write_atomically
from epochboard.server.lifetimes import task_group
from epochboard.server.log.generations import Generation
from epochboard.server.replica import files
from epochboard.server.transport import jetstream
from epochboard.server.transport.connection import Connection

ANSWER_SECONDS = 1.0
_STREAMS = "EPOCHBOARD-server-"
_SUBJECTS = "epochboard.server"
_ASKING = f"{PEERS}.copies"
_CLEAN, _BEHIND = b"clean", b"behind"


def name_of(folder: DataFolder) -> str:
    """It belongs to the folder, and so outlasts a restart and a change of the host's name."""
    path = folder.path / "name"
    if not (path.exists() and is_name(path.read_text(errors="replace").strip())):
        host = re.sub(r"[^A-Za-z0-9_-]", "-", socket.gethostname())[:48]
        write_atomically(path, f"{host}-{secrets.token_hex(4)}\n")
    return path.read_text().strip()


class Servers:
    def __init__(self, nc: Connection, folder: DataFolder, wake: Callable[[str], None]) -> None:
        """`wake` has a board loaded, which drops the files of its earlier logs."""
        self._nc, self._folder, self._wake = nc, folder, wake

    async def enrol(self, tasks: TaskGroup) -> None:
        name = await asyncio.to_thread(name_of, self._folder)
        # Only the stream's name counts, which every node of a cluster knows. So it needs no replicas.
        config = {"name": _STREAMS + name, "subjects": [f"{_SUBJECTS}.{name}"], "storage": "file", "max_bytes": 1}
        while name not in await self._enrolled():
            await self._order(f"STREAM.CREATE.{_STREAMS}{name}", config, "enrol this server")

        def hear(_subject: str, reply: str, _headers: bytes, data: bytes) -> None:
            tasks.start_soon(self._answer, reply, data)

        await self._nc.listen(f"{_ASKING}.{name}", hear)

    async def behind(self, log: Generation) -> dict[str, bool]:
        """The servers that have not said that they are clean, each with whether it answered."""
        answers = dict.fromkeys(await self._enrolled(), b"")

        async def ask(name: str) -> None:
            answers[name] = await self._ask(name, log.stream)

        async with task_group() as tasks:
            for name in answers:
                tasks.start_soon(ask, name)
        return {name: bool(answer) for name, answer in answers.items() if answer != _CLEAN}

    async def strike_off(self, name: str) -> bool:
        """False if no server has that name."""
        if name not in await self._enrolled():
            return False
        if await self._ask(name, ""):
            raise invalid(f"The server {name} is running, so its folder is not gone.")
        while name in await self._enrolled():
            await self._order(f"STREAM.DELETE.{_STREAMS}{name}", {}, "strike off a server")
        return True

    async def _order(self, endpoint: str, request: object, doing: str) -> None:
        """It may get no answer though it was carried out, if the stream's one node is down."""
        found = await jetstream.attempt(self._nc, endpoint, request)
        passing = (jetstream.NO_STREAM, jetstream.NO_PLACE[0])
        if found is not None and found.error is not None and found.error.err_code not in passing:
            raise found.error.problem(doing)
        if found is None or found.error is not None:
            await asyncio.sleep(0.1)

    async def _enrolled(self) -> list[str]:
        return sorted(each.removeprefix(_STREAMS) for each in await jetstream.stream_names(self._nc, f"{_SUBJECTS}.*"))

    async def _ask(self, name: str, stream: str) -> bytes:
        answer = await self._nc.ask(f"{_ASKING}.{name}", stream.encode(), timeout=ANSWER_SECONDS)
        return answer.data if answer else b""

    async def _answer(self, reply: str, data: bytes) -> None:
        log = Generation.parse(data.decode(errors="replace"))
        clean = log is not None and await asyncio.to_thread(self._is_clean, log)
        if log is not None and not clean:
            self._wake(log.board)
        if reply.startswith("_INBOX."):
            await self._nc.tell(reply, _CLEAN if clean else _BEHIND)

    def _is_clean(self, log: Generation) -> bool:
        folder = self._folder.board_dir(log.board)
        try:
            return not folder.exists() or files.stream_of(folder, log.board).number >= log.number
        except OSError:
            return False
