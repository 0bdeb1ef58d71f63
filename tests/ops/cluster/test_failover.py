"""Real servers on a real three-node cluster."""

import asyncio
import signal
from collections import Counter
from contextlib import asynccontextmanager

import msgspec
import nats
import pytest

from bench.chaos.observing import broker_leader_of, events, is_warm, leader_of, roles
from bench.disks import contents, files_in
from epochboard.client import connect
from epochboard.ops.cluster import BROKER_READY, SERVING
from epochboard.schemas.base import Json
from epochboard.schemas.commands import Hello
from epochboard.schemas.queries import Get, Heartbeat
from epochboard.schemas.subjects import Sender
from epochboard.schemas.wire import PROTOCOL, Numbered, Request, Response
from tests.ops.cli.support import run
from tests.support.waiting import until


@asynccontextmanager
async def counting(cluster, name):
    """Increments without rest. Yields a wait for ten more commits. In the end each must count exactly once."""
    epochs, done = [], False

    async def count():
        while not done:
            async with board.turn() as tx:
                tx.increment("n")
            epochs.append(tx.epoch)

    async def progress():
        wanted = len(epochs) + 10
        await until(lambda: len(epochs) >= wanted)

    async with connect(cluster.path, "counter", name, timeout=90) as board:
        before = await board.get("n", 0)
        async with asyncio.TaskGroup() as group:
            group.create_task(count())
            await progress()
            await until(lambda: is_warm(cluster, name))
            yield progress
            await progress()
            done = True
        assert await board.get("n") == before + len(set(epochs)) == before + len(epochs)


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 0)])
async def test_a_standby_takes_over_and_an_open_turn_goes_on(cluster, how, status):
    async with counting(cluster, "one") as progress, connect(cluster.path, "slow", "one") as board:
        old, tx = await until(lambda: leader_of(cluster, "one")), board.turn()
        tx.put("note", await tx.get("note", 0) + 1)
        await board.put("large", large := f"{how} " * 400_000)
        old.signal(how)
        await until(lambda: not old.running)
        assert old.status == status
        await progress()
        assert await tx.commit() == (await board.entry("note")).epoch
        assert await board.get("large") == large
        old.start()


@pytest.mark.parametrize("call", [Heartbeat(), Get(("k",)), Hello()], ids=["heartbeat", "read", "write"])
async def test_a_paused_leader_that_wakes_neither_writes_nor_answers(cluster, call):
    """Each call waits alone in the sleeper's socket, since a write beside a read would shield it."""
    sender, responses = Sender("one", "operator", "probe"), []

    async def hear(message):
        responses.append(msgspec.json.decode(message.data, type=Response))

    async def ask(call, seq):
        request = Request(PROTOCOL, [Numbered(seq, Json(msgspec.json.encode(call)))])
        await probe.publish(sender.subject, msgspec.json.encode(request), f"{sender.inboxes}me")

    async with connect(cluster.path, "writer", "one") as board:
        await board.put("k", 1)
    await until(lambda: is_warm(cluster, "one"))
    old = leader_of(cluster, "one")
    term = roles(old)["one"]["term"]
    probe = await nats.connect(cluster.nodes.url("operator").split(","))
    await probe.subscribe(f"{sender.inboxes}me", cb=hear)
    old.signal(signal.SIGSTOP)
    try:
        await until(lambda: leader_of(cluster, "one") is not old)
        await ask(call, 1)
        await until(lambda: responses)
    finally:
        old.signal(signal.SIGCONT)
    await until(lambda: is_warm(cluster, "one"))
    await ask(Heartbeat(), 2)
    await until(lambda: any(answer.seq == 2 for each in responses for answer in each.answers))
    await probe.close()
    assert min(each.term for each in responses) > term
    assert [answer.seq for each in responses for answer in each.answers] == [1, 2]


async def test_servers_ride_out_the_loss_of_the_broker_leader_and_then_of_every_broker(cluster):
    async with counting(cluster, "one") as progress:
        pids = [server.pid for server in cluster.servers]
        (await broker_leader_of(cluster, "one")).kill()
        await progress()
        for broker in cluster.brokers:
            broker.kill()
        await until(lambda: all("Connect" in str(events(server.output())[-1]) for server in cluster.servers))
        for broker in cluster.brokers:
            broker.start()
        for broker in cluster.brokers:
            await broker.says(BROKER_READY)
    assert [server.pid for server in cluster.servers] == pids
    await run("verify", "--data", cluster.path, "--board", "one", "--timeout", 60)
    await run("audit", "--data", cluster.path, "--board", "one", "--timeout", 60)


async def test_a_backup_is_restored_into_a_running_cluster(cluster, server, board, board_name, tmp_path):
    await board.put("kept", 1)
    await run("backup", tmp_path / "backup", "--url", server.url, "--board", board_name)
    writer = (cluster.path / "writer-url").read_text().strip()
    restore = ("restore", tmp_path / "backup", "--nats", writer, "--replicas", 3, "--board", "two")
    await run(*restore)
    async with connect(cluster.path, "reader", "two") as restored:
        assert await restored.scan() == {"kept": 1}
        assert (await restored.status()).settings.paused
        await restored.put("more", 2)
    await until(lambda: is_warm(cluster, "two"))
    assert "never overwrites" in (await run(*restore, code=1)).err
    await run("verify", "--data", cluster.path, "--board", "two")


async def test_a_server_that_joins_later_takes_its_share(cluster):
    names = ("one", "two", "three")

    def shares():
        return Counter(leader.name for name in names if (leader := leader_of(cluster, name)))

    async with counting(cluster, names[0]), counting(cluster, names[1]), counting(cluster, names[2]):
        await (await cluster.add_server()).says(SERVING)
        await until(lambda: sorted(shares().values()) == [1, 1, 1])


def blocks(cluster, board):
    """The files in which the brokers keep a board's log."""
    files = (file for file in files_in(cluster.path) if file.match(f"EPOCHBOARD_{board}/msgs/*.blk"))
    return [data for _, data in contents(*files)]


async def test_a_node_that_crashes_comes_back_with_the_same_copy_as_the_others(cluster):
    """nats-server 2.15.1 spoils a compressed replica here. A clean stop leaves the snapshot that it goes back to."""
    node = cluster.brokers[1]
    async with counting(cluster, "copied") as progress:
        for how in (signal.SIGTERM, signal.SIGKILL):
            node.signal(how)
            await until(lambda: not node.running)
            node.start()
            await node.says(BROKER_READY)
            await progress()
            await until(lambda: len(found := blocks(cluster, "copied")) == 3 and len(set(found)) == 1, timeout=30)


async def test_a_replicated_log_is_compressed_all_the_same(cluster):
    async with connect(cluster.path, "ann", "packed", timeout=60) as board:
        for number in range(10):
            await board.put(f"k/{number}", f"the same {number} again " * 1000)
        done = await board.compact()
        assert min(done.bytes_before, done.bytes_after) > 170_000
        assert await board.get("k/9") == "the same 9 again " * 1000
    found = blocks(cluster, "packed*")
    assert found and max(map(len, found)) < 20_000
