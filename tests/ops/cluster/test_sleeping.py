"""Boards that sleep, and one that is deleted, on a real cluster."""

import time

import msgspec
import nats
import pytest

from bench.chaos.observing import events, leader_of
from epochboard.ops.cluster import SERVING, local_cluster
from epochboard.schemas.events import Expired
from epochboard.schemas.subjects import PEERS
from epochboard.server.hosting.election import Beat
from tests.ops.cli.support import run
from tests.server.hosting.support import get, listed, logged, put
from tests.support.erasure import holders
from tests.support.waiting import until


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster")
    for name in ("server-1", "server-2"):
        (path / name).mkdir()
        (path / name / "epochboard.toml").write_text("[server]\nsleep_after = 0.5\n")
    async with local_cluster(path, servers=2) as cluster:
        yield cluster


def times(server, event, board):
    return sum(each["event"] == event and each["board"] == board for each in events(server.output()))


async def beats_name_no_board(cluster):
    async with await nats.connect(cluster.nodes.url("writer").split(",")) as nc:
        beats, quiet = await nc.subscribe(f"{PEERS}.beat"), 0
        while quiet < 6:
            beat = msgspec.json.decode((await beats.next_msg(20)).data, type=Beat)
            quiet = 0 if beat.leads or beat.ready else quiet + 1


async def test_a_sleeping_boards_deadline_outlives_its_leader_and_a_deletion_reaches_a_server_that_was_away(cluster):
    await put(cluster.path, "doomed", value="card 4242")
    await put(cluster.path, "timed", ttl=6)
    old = leader_of(cluster, "timed")
    (other,) = (each for each in cluster.servers if each is not old)
    await beats_name_no_board(cluster)
    boards = await listed(cluster.path)
    assert [each["state"] for each in boards.values()] == ["asleep", "asleep"]
    await until(lambda: all(holders("card 4242", cluster.path / each.name) for each in (old, other, *cluster.brokers)))

    old.kill()
    await until(lambda: times(other, "asleep", "timed"))
    asked = time.time()
    (expired,) = await logged(cluster.path, "timed", Expired)
    assert boards["timed"]["wakes"] <= expired.time < asked

    await run("board", "delete", "doomed", "--yes", "--data", cluster.path)
    old.start()
    await old.says(SERVING)
    await until(lambda: not holders("card 4242", cluster.path))
    assert list(await listed(cluster.path)) == ["timed"]
    assert await get(cluster.path, "doomed") is None
