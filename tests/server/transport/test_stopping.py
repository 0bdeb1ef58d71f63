"""Stopping waits for tasks that it has cancelled, so a connection must lose no cancellation."""

import asyncio
import itertools

import anyio
import pytest
from nats.aio.transport import TcpTransport

from epochboard.client import connect
from epochboard.server import embedded
from epochboard.server.folder import DataFolder
from epochboard.server.hosting.host import Host
from epochboard.server.transport.channel import open_connection
from tests.server.broker.support import eventually, running


async def cancelled_after(ticks, work):
    """None if the work ended first. Otherwise, whether the cancellation got through."""
    task = asyncio.create_task(work)
    for _ in range(ticks):
        await asyncio.sleep(0)
    delivered = task.cancel()
    await asyncio.wait([task])
    return task.cancelled() if delivered else None


@pytest.mark.parametrize("nth", [1, 2])
async def test_a_cancellation_that_arrives_with_a_line_of_the_handshake_is_kept(broker, monkeypatch, nth):
    readline, lines = TcpTransport.readline, itertools.count(1)

    async def cancelling(self):
        line = await readline(self)
        if next(lines) == nth:
            asyncio.get_running_loop().call_soon(task.cancel)
        return line

    monkeypatch.setattr(TcpTransport, "readline", cancelling)
    task = asyncio.create_task(open_connection(broker.writer_url, name="test"))
    with pytest.raises(asyncio.CancelledError):
        await (await task).close()


async def test_closing_while_it_reconnects_can_be_cancelled(tmp_path, nats_binary):
    async with running(tmp_path / "data", nats_binary) as broker:
        connections = [await open_connection(broker.writer_url, name="test") for _ in range(6)]
    await eventually(lambda: all(each._reconnection_task_future for each in connections))
    outcomes = [await cancelled_after(ticks, each.close()) for ticks, each in enumerate(connections, 1)]
    assert True in outcomes
    assert False not in outcomes


@pytest.mark.parametrize("ticks", range(4))
async def test_closing_as_a_reconnect_begins_makes_up_no_cancellation(broker, ticks):
    connection = await open_connection(broker.writer_url, name="test")
    # Its socket's end comes late, so that the reconnect is still waiting for it.
    connection._transport.close = lambda: None
    await connection._process_op_err(OSError())
    for _ in range(ticks):
        await asyncio.sleep(0)
    closing = asyncio.create_task(connection.close())
    await asyncio.wait([closing])
    assert not closing.cancelled() and connection.is_closed


async def test_a_stop_that_is_cancelled_leaves_no_host_running(tmp_path, monkeypatch):
    stopping, before = asyncio.Event(), asyncio.all_tasks()
    monkeypatch.setattr(Host, "stop", lambda _: stopping.set())

    async def serve():
        async with embedded(tmp_path) as server, connect(server.url, agent="a") as board:
            await board.put("k", 1)

    task = asyncio.create_task(serve())
    await stopping.wait()
    task.cancel()
    await asyncio.wait([task])
    assert not ours(asyncio.all_tasks() - before)


def ours(tasks):
    return [each for each in tasks if each.get_name().startswith("epochboard")]


async def test_a_server_may_be_left_in_another_task_than_entered_it(tmp_path):
    manager, before = embedded(tmp_path), asyncio.all_tasks()
    server = await asyncio.create_task(manager.__aenter__())
    async with connect(server.url, agent="a") as board:
        await board.put("k", 1)
    assert ours(asyncio.all_tasks() - before)
    await asyncio.create_task(manager.__aexit__(None, None, None))
    assert not DataFolder(tmp_path).in_use()


async def test_a_users_cancelled_scope_stops_the_server_in_good_order(tmp_path):
    with anyio.CancelScope() as scope:
        async with embedded(tmp_path) as server:
            async with connect(server.url, agent="a") as board:
                await board.put("k", 1)
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught
    assert list(tmp_path.glob("boards/*/snapshot"))
    assert not DataFolder(tmp_path).in_use()
