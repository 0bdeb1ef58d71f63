"""Making what was written durable, and looking at a lock. The server and the command line use these too."""

import os
import sys
from pathlib import Path


def sync_path(path: Path) -> None:
    """Make a file's bytes durable, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Whether a process has an exclusive flock on the file. Never on Windows, where no server runs."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        with open(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except BlockingIOError:
        return True
    return False
