"""The data folder: one owner at a time, private to its user, with files that are whole or absent.

Two brokers on one store both acknowledge, and one loses. So the lock is an flock that the broker
inherits: the folder is free only once the last process that could write to it is gone.
"""

import fcntl
import os
import re
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from epochboard.projections.disk import is_locked, sync_path
from epochboard.schemas.subjects import is_name
from epochboard.server.errors import FolderInUse, ServerProblem

# After a kill -9 of the server, its broker holds the lock for the moment it takes to stop.
LOCK_PATIENCE = 3.0
_LOCK_POLL = 0.02


def write_atomically(path: Path, data: bytes | str, *, mode: int = 0o600) -> None:
    """Replace `path` durably. A reader, or a restart after a crash, sees all of the old or all of the new."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft)
        raise
    sync_path(path.parent)


class DataFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock_file = self.path / "lock"
        self._descriptor: int | None = None

    @contextmanager
    def lock(self, *, patience: float = LOCK_PATIENCE) -> Iterator[None]:
        """Create the folder and lock it, waiting up to `patience` seconds for another owner to go."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise ServerProblem(
                f"Cannot use {self.path} as a data folder: {error.strerror}. Name a folder you can write to."
            ) from None
        try:
            deadline = time.monotonic() + patience
            while not _try_lock(descriptor):
                if time.monotonic() >= deadline:
                    owner = os.pread(descriptor, 512, 0).decode(errors="replace").strip()
                    raise FolderInUse(
                        f"The data folder {self.path} is in use by {owner or 'another process'}, "
                        "or by the nats-server it started. Stop it, or name another folder."
                    )
                time.sleep(_LOCK_POLL)
            # The name is only a courtesy, and a full disk must not keep an operator out.
            with suppress(OSError):
                os.ftruncate(descriptor, 0)
                os.pwrite(descriptor, f"process {os.getpid()} on {socket.gethostname()}\n".encode(), 0)
            self._descriptor = descriptor
            try:
                yield
            finally:
                self._descriptor = None
        finally:
            # Closing, unlike LOCK_UN, leaves the lock with a broker that is still running.
            os.close(descriptor)

    @property
    def lock_descriptor(self) -> int:
        """The held lock, for a child process to inherit."""
        if self._descriptor is None:
            raise RuntimeError(f"{self.path} must be locked first")
        return self._descriptor

    def in_use(self) -> bool:
        return is_locked(self._lock_file)

    def board_dir(self, board: str) -> Path:
        """Where a board's projections and snapshots go. The caller creates it."""
        if not is_name(board):
            raise ValueError(f"{board!r} is not a board name")
        # "+" is in no name, so "Main" and "main" stay apart where the file system ignores case.
        return self.path / "boards" / "".join(f"+{c.lower()}" if c.isupper() else c for c in board)

    def boards(self) -> list[str]:
        """The boards that have files here."""
        names = (re.sub(r"\+(.)", lambda m: m[1].upper(), each.name) for each in self.path.glob("boards/*/"))
        return sorted(filter(is_name, names))

    def publish_url(self, url: str) -> None:
        """Tell local clients where the board is. The file outlives a stop, so that they ride out restarts."""
        write_atomically(self.path / "url", f"{url}\n")


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
