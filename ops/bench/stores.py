"""The stores under test, each started on loopback in a scratch folder, and each durable before it acknowledges."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from epochboard.server.broker import find_binary

START_SECONDS = 120


class Missing(Exception):
    """A peer's program is not on this machine."""


@dataclass(frozen=True)
class Running:
    address: str
    pid: int


def _program(name: str, package: str, *also: Path) -> str:
    found = next((str(path) for path in also if path.exists()), None) or shutil.which(name)
    if found is None:
        raise Missing(f"{name} is not installed; on Debian, `apt-get install {package}`")
    return found


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="epochboard-bench-") as folder:
        yield Path(folder)


@contextmanager
def _interruptible() -> Iterator[None]:
    """A shell starts a background job with SIGINT ignored. Children inherit that, whereas a handler is reset."""
    ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    if ignored:
        signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        if ignored:
            signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _process(command: list[str], ready: Callable[[], bool], user: str | None = None) -> Iterator[int]:
    with tempfile.TemporaryFile() as output:
        with _interruptible():
            process = subprocess.Popen(command, stdout=output, stderr=output, user=user, cwd="/")
        try:
            deadline = time.monotonic() + START_SECONDS
            while not ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{output.read().decode()[-2000:]}")
                time.sleep(0.01)
            yield process.pid
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


@contextmanager
def serve(folder: Path) -> Iterator[Running]:
    """`epochboard serve`, as users run it. It writes its URL once it serves."""
    url = folder / "url"
    url.unlink(missing_ok=True)
    with _process([sys.executable, "-m", "epochboard.ops.cli", "serve", "--data", str(folder)], url.exists) as pid:
        yield Running(url.read_text().strip(), pid)


@contextmanager
def epochboard() -> Iterator[Running]:
    with scratch() as folder, serve(folder) as running:
        yield running


@contextmanager
def redis() -> Iterator[Running]:
    program, port = _program("redis-server", "redis-server"), _free_port()
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    with scratch() as folder:
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), *durable]
        with _process(command, lambda: _listens(port)) as pid:
            yield Running(f"redis://127.0.0.1:{port}", pid)


@contextmanager
def postgres() -> Iterator[Running]:
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    programs, port = Path(_program("initdb", "postgresql", *installed)).resolve().parent, _free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with scratch() as folder:
        if user:
            os.chown(folder, pwd.getpwnam(user).pw_uid, -1)
        data = str(folder / "data")
        create = [str(programs / "initdb"), "-D", data, "-U", "bench", "-A", "trust", "--no-sync"]
        subprocess.run(create, user=user, cwd="/", check=True, capture_output=True)
        command = [str(programs / "postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-N", "200"]
        ask = [str(programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
        with _process(command, lambda: subprocess.run(ask).returncode == 0, user) as pid:
            yield Running(f"postgresql://bench@127.0.0.1:{port}/postgres", pid)


@contextmanager
def etcd() -> Iterator[Running]:
    program, port, peer = _program("etcd", "etcd-server"), _free_port(), f"http://127.0.0.1:{_free_port()}"
    client = f"http://127.0.0.1:{port}"
    with scratch() as folder:
        command = [program, "--data-dir", str(folder / "data"), "--initial-cluster", f"default={peer}"]
        command += ["--listen-client-urls", client, "--advertise-client-urls", client]
        command += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
        with _process(command, lambda: _listens(port)) as pid:
            yield Running(f"127.0.0.1:{port}", pid)


@contextmanager
def nats() -> Iterator[Running]:
    port = _free_port()
    with scratch() as folder:
        config = folder / "nats.conf"
        config.write_text(f'listen: "127.0.0.1:{port}"\njetstream {{ store_dir: "{folder}", sync_interval: always }}\n')
        with _process([str(find_binary(say=print)), "-c", str(config)], lambda: _listens(port)) as pid:
            yield Running(f"nats://127.0.0.1:{port}", pid)


STORES: dict[str, Callable[[], AbstractContextManager[Running]]] = {
    "Epochboard": epochboard,
    "Redis, Lua": redis,
    "Redis, WATCH": redis,
    "PostgreSQL": postgres,
    "etcd": etcd,
    "NATS KV": nats,
}
