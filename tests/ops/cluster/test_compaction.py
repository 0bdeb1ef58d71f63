"""Compaction on a real cluster. It takes too long for every run, so `make kills` runs it."""

import asyncio
import os
import sys

import pytest

from bench.chaos.observing import is_warm, leader_of
from epochboard.client import connect
from epochboard.ops.cluster import SERVING
from tests.ops.cli.support import run
from tests.ops.cluster.test_failover import counting
from tests.support.crash_points import STEPS, dying_after
from tests.support.erasure import holders
from tests.support.waiting import until

_SERVE = "import runpy; runpy.run_module('epochboard.ops.cli', run_name='__main__')"


async def restart(server, prelude):
    await server.stop()
    server._command = [sys.executable, "-c", prelude + _SERVE, *server._command[server._command.index("serve") :]]
    server.start()
    await server.says(SERVING)


@pytest.mark.skipif("EVERY_STEP" not in os.environ, reason="`make kills` runs it")
@pytest.mark.timeout(600)
async def test_a_standby_finishes_what_a_killed_leader_began_and_no_file_keeps_the_old_bytes(cluster):
    *steps, only_at_first = STEPS
    steps = [only_at_first, *steps]
    async with connect(cluster.path, "operator", "compacted", timeout=90) as board:
        await board.configure(retention=0)
        await board.put("k", "the-old-marker")
        await board.put("k", "the-new-marker")
        for step in steps:
            async with counting(cluster, board.name) as progress:
                other = leader_of(cluster, board.name)
                (doomed,) = (server for server in cluster.servers if server is not other)
                await restart(doomed, dying_after(step))
                await until(lambda: is_warm(cluster, board.name))
                await restart(other, "")
                await progress()
                assert leader_of(cluster, board.name) is doomed
                done, _ = await asyncio.gather(board.compact(), until(lambda doomed=doomed: not doomed.running))
                await restart(doomed, "")
        assert done.horizon and await board.get("k") == "the-new-marker"

    await until(lambda: not holders("the-old-marker", cluster.path))
    assert holders("the-new-marker", *(cluster.path / broker.name for broker in cluster.brokers))
    for check in ("verify", "audit"):
        await run(check, "--data", cluster.path, "--board", "compacted", code=0)
