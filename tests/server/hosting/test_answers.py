"""Answers wait for the log, and a bug in one call harms no other."""

import asyncio
import math

import pytest

from epochboard.client import ServerFault, connect
from epochboard.projections.writer import Writer
from epochboard.server import embedded
from epochboard.server.core.intake import admission
from epochboard.server.core.keys import derived
from epochboard.server.core.retraction import lineage
from epochboard.server.log.stream import Log
from tests.client.turns.support import replay


@pytest.fixture
async def board(tmp_path):
    async with embedded(tmp_path) as server, connect(server.url, agent="a", timeout=10) as board:
        yield board


async def test_commands_gather_behind_the_batch_in_flight_and_no_read_overtakes_it(board, monkeypatch):
    append, appended, held, free = Log.append, [], asyncio.Event(), asyncio.Event()

    async def slow(log, data, after):
        held.set()
        await free.wait()
        await append(log, data, after)
        appended.append(data)

    async def read():
        return await board.get("k"), bool(appended)

    monkeypatch.setattr(Log, "append", slow)
    monkeypatch.setattr(admission, "SHARE_SECONDS", math.inf)  # Or a pause of the machine would end a batch early.
    first = asyncio.create_task(board.put("k", 1))
    await held.wait()
    rest = asyncio.gather(read(), *(board.put(f"other/{n}", n) for n in range(100)))
    assert not (await asyncio.wait([first, rest], timeout=0.2))[0]
    free.set()
    assert (await rest)[0] == (1, True)
    assert await first and len(appended) == 2


async def test_a_call_that_breaks_an_invariant_leaves_no_trace(board, monkeypatch):
    keys_changed, apply, projecting, broke = derived.keys_changed, Writer.apply, asyncio.Event(), []

    def breaking(d, writes):
        if writes[0].key == "poison":
            broke.append(True)
            raise RuntimeError("a bug")
        keys_changed(d, writes)

    async def slow(writer, rows):
        # The board is loaded again while this transaction is still under way.
        if not projecting.is_set():
            projecting.set()
            await asyncio.sleep(0.3)
        return await apply(writer, rows)

    monkeypatch.setattr(derived, "keys_changed", breaking)
    monkeypatch.setattr(Writer, "apply", slow)
    await board.put("before", 1)
    await projecting.wait()
    beside = asyncio.create_task(board.run(lambda tx: tx.increment("beside")))
    with pytest.raises(ServerFault, match="bug"):
        await board.put("poison", 1)
    await beside
    assert len(broke) == 1
    assert await board.scan() == {"before": 1, "beside": 1}
    assert not (await replay(board, "verify")).differences


async def test_a_fault_in_a_long_survey_refuses_only_its_own_call(board, monkeypatch):
    def survey(*_):
        yield from [None] * 1000
        raise RuntimeError("a bug")

    monkeypatch.setattr(lineage, "survey", survey)
    with pytest.raises(ServerFault, match="bug"):
        await board.retract(await board.put("k", 1), reason="wrong")
    assert await board.get("k") == 1
