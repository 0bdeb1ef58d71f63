"""One run of nats-server, which never outlives this process.

A small shell, the keeper, shares the broker's process group and waits on a pipe that only this process
holds. However this process ends, the pipe closes and the keeper ends the group. Unlike a parent-death
signal, that works on macOS and does not fire when the spawning thread ends.
"""

import asyncio
import os
import re
import signal
import subprocess
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

import anyio
import structlog

from epochboard.server.broker.state import PASSWORD
from epochboard.server.errors import BrokerFailed

logger = structlog.get_logger(__name__)

# Two seconds are less than a new server waits for the folder's lock.
KEEPER = "trap '' TERM HUP; read -r line; kill -s TERM 0; sleep 2; kill -s KILL 0"
# After either line it stores nothing more until it is restarted. Other failed writes are left to a person: a new
# process would read from the page cache what never reached the disk.
_OUT_OF_ROOM = re.compile(r"(?i)critical write error.*(no space left|quota exceeded)|out of file resources.*disabled")
ENVIRONMENT = {"GOMAXPROCS": "1"}
"""One thread keeps up with a server, which has one event loop. With more, each message wakes several."""
_STOP_TIMEOUT = 10.0
_RELOAD_TIMEOUT = 30.0


class BrokerProcess:
    def __init__(self, binary: Path, config: Path, lock: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._complaints: deque[str] = deque(maxlen=5)
        self._ready = self._linked = self._exited = False
        self._reloaded: bool | None = None
        self._out_of_room = False
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            process_group=0,
        )
        # It holds the reading end of its own output too. Otherwise, once this process is killed, the first line of its
        # shutdown would end it with SIGPIPE, and its next start would have to scan every log.
        self._output, written = os.pipe()
        try:
            self._child = subprocess.Popen(
                [binary, "--config", config],
                stdin=subprocess.DEVNULL,
                stdout=written,
                stderr=subprocess.STDOUT,
                env=ENVIRONMENT | dict(os.environ),
                pass_fds=[lock, self._output],
                process_group=self._keeper.pid,
            )
        except OSError as error:
            os.close(self._output)
            self._end_group()
            raise BrokerFailed(f"Cannot run {binary}: {error.strerror}.") from None
        finally:
            os.close(written)
        self.pid = self._child.pid
        # A thread, so that a busy event loop never blocks the broker on its own output.
        self._reader = threading.Thread(target=self._read_output, name="nats-server", daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        return not self._exited

    @property
    def complaints(self) -> str:
        return " ".join(self._complaints) or f"It ended with status {self._child.returncode}."

    async def ready(self, *, linked: bool = False) -> None:
        """Wait until it accepts clients. There is no timeout: recovering a long log takes what it takes."""
        while not (self._ready and (self._linked or not linked)):
            if self._exited:
                raise BrokerFailed(f"nats-server did not start. {self.complaints}")
            await self._next_change()

    async def exited(self) -> None:
        while not self._exited:
            await self._next_change()

    async def spent(self) -> None:
        """Wait until it has ended, or has given up for lack of room."""
        while not (self._exited or self._out_of_room):
            await self._next_change()

    async def reload(self) -> bool:
        """Have it read its configuration again. False if it ended first."""
        self._reloaded = None
        self._child.send_signal(signal.SIGHUP)
        with anyio.move_on_after(_RELOAD_TIMEOUT):
            while self._reloaded is None and not self._exited:
                await self._next_change()
        if not self._reloaded and not self._exited:
            raise BrokerFailed(f"nats-server did not take its new configuration. {self.complaints}")
        return bool(self._reloaded)

    async def stop(self) -> None:
        """End it. Even if cancelled, this returns only once the process and its lock are gone."""
        try:
            self._child.terminate()
            with anyio.move_on_after(_STOP_TIMEOUT):
                await self.exited()
        finally:
            self._end_group()
            self._reader.join()

    def _end_group(self) -> None:
        # Until the keeper is reaped, its id cannot pass to a stranger's group.
        if self._keeper.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.communicate()

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _read_output(self) -> None:
        with open(self._output, "rb") as output:
            for line in output:
                self._report(PASSWORD.sub("[hidden]", line.decode(errors="replace").strip()))
        self._child.wait()
        self._report(None)

    def _report(self, line: str | None) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._note, line)

    def _note(self, line: str | None) -> None:
        self._changed.set()
        if line is None:
            self._exited = True
            return
        level, _, text = line.removeprefix(f"[{self.pid}] ").partition(" ")
        if level == "[INF]":
            self._ready |= text == "Server is ready"
            self._linked |= "Leafnode connection created" in text
            if text.startswith("Reloaded server configuration"):
                self._reloaded = True
        elif not text.startswith("Plaintext passwords"):  # they are random, in a file of mode 0600
            said = text if level.startswith("[") else line
            self._complaints.append(said)
            self._out_of_room |= bool(_OUT_OF_ROOM.search(said))
            if text.startswith("Failed to reload"):
                self._reloaded = False
            logger.warning("broker_said", pid=self.pid, text=said)
