"""A read that is lost is sent again, perhaps after its turn has ended."""

import asyncio

import pytest

from epochboard.client.board import link_of
from epochboard.client.turns.turn import driver_of
from tests.support.expiry import no_turn_is_open
from tests.support.waiting import until


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("known", [False, True], ids=["alone", "after another read"])
async def test_the_turn_stays_ended(board, monkeypatch, cancelled, known):
    tx = board.turn()
    link, lost = driver_of(tx).link, []
    send = link._transport.send

    def lose(request):
        if b"late" in request:
            lost.append(request)
        else:
            send(request)

    with monkeypatch.context() as losing:
        losing.setattr(link._transport, "send", lose)
        read = asyncio.ensure_future(tx.get("late"))
        await until(lambda: lost)
        if known:
            await tx.get("other")
        if cancelled:
            read.cancel()
        await tx.abort()
    await until(lambda: all(b"late" not in bytes(pending.body) for pending in link.outbox.calls.values()))
    await asyncio.gather(read, return_exceptions=True)
    assert (await board.status()).turns == 0


@pytest.mark.parametrize("silent", [False, True], ids=["too old", "session over"])
async def test_a_turn_that_expires_between_its_two_first_reads_loses_no_update(board, join, monkeypatch, silent):
    await board.put("balance", 100)
    agent = await join("agent")
    transport, lost, read = link_of(agent)._transport, [], []
    send, cut_off = transport.send, True

    def lose(request):
        if cut_off and (b"late" in request or (silent and read)):
            lost.append(request)
        else:
            send(request)

    async def add_one(tx):
        late = asyncio.ensure_future(tx.get("late"))
        await until(lambda: lost)
        read.append(await tx.get("balance"))
        await late
        tx.put("balance", read[-1] + 1)

    monkeypatch.setattr(transport, "send", lose)
    running = asyncio.ensure_future(agent.run(add_one))
    await until(lambda: read)
    await board.configure(**({"lease": 0.5, "session_lease": 1} if silent else {"max_turn_age": 0.01}))
    await no_turn_is_open(board)
    await board.configure(lease=15, session_lease=900, max_turn_age=3600)
    await board.put("balance", 500)
    cut_off = False
    await running
    assert read == [100, 500] and await board.get("balance") == 501
    await no_turn_is_open(board)
