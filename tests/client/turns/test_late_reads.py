"""A read that is lost is sent again, perhaps after its turn has ended."""

import asyncio

import pytest

from epochboard.client.turns.turn import driver_of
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
