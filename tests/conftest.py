from pathlib import Path

import pytest

from epochboard.server.broker import find_binary


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="session")
def nats_binary() -> Path:
    return find_binary(say=print)
