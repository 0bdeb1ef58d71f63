"""Whatever interrupts a compaction after its switch, the erasure ends, and only once the old projections are freed."""

import asyncio
import sys
from pathlib import Path

import pytest

from epochboard.server.errors import ServerProblem
from epochboard.server.hosting.host import Host
from epochboard.server.log.stream import Log
from tests.support.waiting import until


@pytest.fixture
def hosts(monkeypatch):
    leaders, lead = [], Host._lead

    async def noted(self, replica):
        leaders.append(self)
        await lead(self, replica)

    monkeypatch.setattr(Host, "_lead", noted)
    return leaders


@pytest.mark.skipif(sys.platform != "linux", reason="It looks into /proc.")
@pytest.mark.parametrize("mishap", ["the term ends", "the broker does not answer"])
async def test_an_erasure_ends_with_the_old_projections_freed(hosts, board, monkeypatch, mishap):
    adopt, struck = Log.adopt, asyncio.Event()

    async def interrupted(self):
        monkeypatch.setattr(Log, "adopt", adopt)
        struck.set()
        if mishap == "the term ends":
            hosts[-1].resign("another server's turn")
            await asyncio.Event().wait()
        raise ServerProblem(mishap)

    async def erased():
        return [each.state for each in await board.erasures()] == ["erased"]

    await board.put("person", "secret")
    await board.configure(erase_within=0.1)
    monkeypatch.setattr(Log, "adopt", interrupted)
    await board.erase(key="person")
    await until(erased)
    held = {str(each.resolve()) for each in Path("/proc/self/fd").iterdir()}
    assert struck.is_set() and f"{hosts[-1].replica.projector.projections.path} (deleted)" not in held
