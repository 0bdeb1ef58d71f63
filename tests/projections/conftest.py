import pytest

from epochboard.projections.store import Projections
from tests.projections.support import Log


@pytest.fixture
def log():
    return Log()


@pytest.fixture
async def live(tmp_path):
    projections = await Projections.open(tmp_path / "live ?#%.sqlite")
    yield projections
    await projections.close()


@pytest.fixture
async def aside(tmp_path):
    projections = await Projections.open(tmp_path / "aside.sqlite")
    yield projections
    await projections.close()
