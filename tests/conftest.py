import secrets
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from epochboard.client import connect
from epochboard.server.broker import find_binary
from tests.support.servers import ServerProcess, server_in_thread

pytest_plugins = ["tests.support.timeouts"]


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="session")
def nats_binary() -> Path:
    return find_binary(say=print)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for all the tests that do not harm it. Each test has a board of its own."""
    with server_in_thread(tmp_path_factory.mktemp("shared")) as server:
        yield server


@pytest.fixture
def board_name():
    return f"board-{secrets.token_hex(6)}"


@pytest.fixture
async def join(server, board_name):
    """`await join("name")` connects another agent to this test's board."""
    async with AsyncExitStack() as stack:

        async def join(agent, target=None, **options):
            connecting = connect(target or server.url, agent=agent, board=board_name, **options)
            return await stack.enter_async_context(connecting)

        yield join


@pytest.fixture
async def board(join):
    return await join("operator")


@pytest.fixture
async def own_server(tmp_path):
    """A started `ServerProcess`, to kill and start again."""
    server = ServerProcess(tmp_path / "data")
    await server.start()
    yield server
    await server.stop()
