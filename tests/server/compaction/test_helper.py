"""A busy board's new projections are begun by another process. Whatever becomes of it, the compaction succeeds."""

import asyncio
import os
import signal
import sys

import pytest

from epochboard.client import connect
from epochboard.projections import helper
from epochboard.projections.helper import Helper, HelperFailed
from epochboard.projections.store import Projections
from epochboard.server.compaction import compactor, rewrite
from epochboard.server.compaction.pace import Pace
from epochboard.server.replica import shadow
from tests.server.compaction.test_serving import verified
from tests.support.crash_points import dying_after
from tests.support.waiting import until

lower_priority = helper._lower_priority


@pytest.fixture
def helpers(monkeypatch):
    """Those that were started. Each counts its messages, and says whether it finished."""
    started, start, add, finish = [], Helper.start, Helper.add, Helper.finish

    async def noted_start(path):
        started.append(each := await start(path))
        each.messages, each.finished = 0, False
        return each

    async def noted_add(self, messages):
        await add(self, messages)
        self.messages += len(messages)

    async def noted_finish(self):
        await finish(self)
        self.finished = True

    monkeypatch.setattr(Helper, "start", noted_start)
    monkeypatch.setattr(Helper, "add", noted_add)
    monkeypatch.setattr(Helper, "finish", noted_finish)
    monkeypatch.setattr(compactor, "HELPED_BYTES", 0)
    monkeypatch.setattr(compactor, "HELPED_RATE", 0)
    monkeypatch.setattr(rewrite, "BATCH_BYTES", 1000)
    monkeypatch.setattr(helper, "_lower_priority", lambda pid: None)  # Other tests keep every core busy.
    monkeypatch.setattr(helper, "PATIENCE_SECONDS", 60)
    yield started
    assert not shadow._helpers and all(each._process.returncode is not None for each in started)


async def compacts_whole(board):
    """With a large value, an erasure, and commits that go on meanwhile."""
    large, counted = "é" * 700_000, 0
    for n in range(20):
        await board.put(f"k/{n}", n)
    await board.put("large", large)
    await board.put("person", "secret")
    await board.erase(key="person")
    compacting = asyncio.ensure_future(board.compact())
    while not compacting.done():
        await board.run(lambda tx: tx.increment("count"))
        counted += 1
    assert compacting.result().generation >= 1
    assert [each.value for each in await board.history("count")] == list(range(1, counted + 1))
    assert await board.get("large") == large and await board.get("person") is None
    assert await verified(board)


async def test_its_projections_are_those_that_the_log_gives(helpers, board):
    await compacts_whole(board)
    assert helpers[0].finished and helpers[0].messages > 5


async def test_a_quiet_board_has_none(helpers, board, monkeypatch):
    monkeypatch.setattr(compactor, "HELPED_RATE", 10**6)
    await compacts_whole(board)
    assert not helpers


async def test_past_their_limit_a_board_does_without(helpers, board, monkeypatch):
    monkeypatch.setattr(shadow, "MOST_HELPERS", 0)
    await compacts_whole(board)
    assert not helpers


async def test_the_limit_holds_for_boards_that_begin_at_once(helpers, tmp_path):
    shadows = await asyncio.gather(*(shadow.Shadow.open(None, tmp_path / name, helped=True) for name in "abcd"))
    await asyncio.gather(*(each.discard() for each in shadows))
    assert len(helpers) == shadow.MOST_HELPERS


async def test_one_that_outlives_its_server_leaves_the_next_servers_file_alone(helpers, tmp_path):
    orphan = await shadow.Shadow.open(None, tmp_path / "aside.sqlite", helped=True)
    successor = await Projections.open(tmp_path / "aside.sqlite")
    try:
        await orphan.write_rows()
        await successor.hand_over()
    finally:
        await orphan.discard()
        await successor.discard()
    assert not list(tmp_path.glob("aside*"))


async def test_the_server_goes_on_from_where_a_starved_one_has_come(helpers, board, monkeypatch):
    monkeypatch.setattr(Helper, "starved", property(lambda self: self.messages >= 3))
    await compacts_whole(board)
    assert (helpers[0].finished, helpers[0].messages) == (True, 3)


async def test_and_from_one_that_does_not_catch_up(helpers, board, monkeypatch):
    relieved_at, relieve, catch_up = [], shadow.Shadow.relieve_helper, compactor.Copy.catch_up

    async def noted(self):
        relieved_at.append(self.chain.position.epoch)
        await relieve(self)

    async def behind(self):
        if not relieved_at:
            epoch = self._replica.position.epoch
            await until(lambda: self._replica.position.epoch > epoch + 50)
            await self._carry(self._replica.position)
            assert relieved_at and relieved_at[0] < epoch + 50
        await catch_up(self)

    monkeypatch.setattr(shadow.Shadow, "relieve_helper", noted)
    monkeypatch.setattr(compactor.Copy, "catch_up", behind)
    monkeypatch.setattr(Pace, "losing", True)
    await compacts_whole(board)
    assert helpers[0].finished


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
async def test_if_it_dies_or_hangs_the_compaction_starts_over_without_it(helpers, board, monkeypatch, fate):
    add = Helper.add

    async def struck(self, messages):
        if self.messages == 3:
            os.kill(self._process.pid, fate)
            monkeypatch.setattr(helper, "ANSWER_SECONDS", 0.2)
        await add(self, messages)

    monkeypatch.setattr(Helper, "add", struck)
    await compacts_whole(board)
    assert not helpers[0].finished


@pytest.mark.parametrize(("where", "name", "value"), [(sys, "executable", "/absent"), (helper, "_GREETING", b"0 0\n")])
async def test_one_that_is_missing_or_of_another_release_is_not_used(helpers, board, monkeypatch, where, name, value):
    monkeypatch.setattr(where, name, value)
    await compacts_whole(board)
    assert not any(each.messages for each in helpers)


async def test_its_failure_is_named_and_quotes_nothing(helpers, tmp_path):
    process = await Helper.start(tmp_path / "aside.sqlite")
    try:
        await process.add([b'{"format": 2, "term": "card 4242"}'])
        with pytest.raises(HelperFailed, match=r"^The process that builds the new projections failed \(BrokenLog\).$"):
            await process.write_rows()
    finally:
        await process.end()


async def test_one_that_keeps_the_server_waiting_is_starved(helpers, tmp_path, monkeypatch):
    process = await Helper.start(tmp_path / "aside.sqlite")
    try:
        await process.write_rows()
        assert not process.starved
        monkeypatch.setattr(helper, "monotonic", iter([0, 61]).__next__)
        await process.write_rows()
        assert process.starved
    finally:
        await process.end()


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems have no such policy.")
async def test_it_takes_only_idle_time(helpers, tmp_path, monkeypatch):
    policies = []

    def lowered(pid):
        lower_priority(pid)
        policies.append(os.sched_getscheduler(pid))
        raise InterruptedError

    monkeypatch.setattr(helper, "_lower_priority", lowered)
    process = await Helper.start(tmp_path / "aside.sqlite")
    try:
        with pytest.raises(InterruptedError):
            await process.write_rows()
    finally:
        await process.end()
    assert policies == [os.SCHED_IDLE]


_ALWAYS = """
from epochboard.projections import helper
from epochboard.server.compaction import compactor
compactor.HELPED_BYTES = compactor.HELPED_RATE = 0
helper._lower_priority = lambda pid: open({!r}, "w").write(str(pid))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It looks into /proc.")
async def test_it_ends_with_a_server_that_is_killed(own_server, tmp_path):
    def has_ended():
        try:
            with open(f"/proc/{noted.read_text()}/stat") as stat:
                return stat.read().rpartition(")")[2].split()[0] == "Z"
        except (FileNotFoundError, ProcessLookupError):
            return True

    noted = tmp_path / "pid"
    await own_server.stop()
    await own_server.start(_ALWAYS.format(str(noted)) + dying_after("the copy is checked"))
    async with connect(own_server.folder, timeout=60) as board:
        await board.put("k", 1)
        compacting = asyncio.ensure_future(board.compact())
        await until(lambda: own_server.process.poll() is not None)
        compacting.cancel()
        own_server.process.stdout.close()
        await until(has_ended)
        assert list(own_server.folder.glob("boards/*/aside*"))
        await own_server.start()
        assert await board.get("k") == 1 and not list(own_server.folder.glob("boards/*/aside*"))
