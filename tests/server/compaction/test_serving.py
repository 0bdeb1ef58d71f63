"""Compaction through the public client."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from bench.disks import contents
from epochboard.client import Compacted, InvalidInput, KeyReused, ServerFault, TaskClosed, board_tool, connect
from epochboard.client.board import link_of
from epochboard.client.guard.reads import Memory, Note
from epochboard.schemas.admin import Progress, Replay
from epochboard.schemas.base import Json
from epochboard.server.compaction import planning
from epochboard.server.compaction.compactor import Compactor
from epochboard.server.compaction.sieve import Sieve
from tests.support.waiting import until


async def drop_all(board):
    await board.configure(retention=0)
    return (await board.compact()).horizon


async def verified(board):
    link = link_of(board)
    request = Replay(link.new_id(), "verify")
    while not (progress := await link.call(request, Progress)).finished:
        pass
    return (progress.problem, progress.differences) == ("", ())


def refunding(paid):
    @board_tool
    async def refund(ctx, cents: int):
        paid.append(cents)
        return {"receipt": len(paid)}

    return refund


async def test_with_no_retention_no_history_is_dropped(board):
    epochs = [await board.put("k", n) for n in range(5)]
    done = await board.compact()
    assert (done.generation, done.horizon) == (1, 0)
    assert [await board.get("k", at=epoch) for epoch in epochs] == list(range(5))
    await board.retract(epochs[-1])
    assert await board.get("k") == 3
    assert (await board.compact()).generation == 2
    assert len(await board.history("k")) == 6 and await verified(board)


async def test_commits_an_open_turn_and_a_watch_go_on_through_compactions(board, join):
    await board.configure(retention=0)
    other, counted, compacting = await join("other"), 0, True

    async def count():
        nonlocal counted
        while compacting:
            await other.run(lambda tx: tx.increment("count"))
            counted += 1

    async with board.watch("count", cursor="counter") as changes, board.turn() as tx:
        tx.put("late", await tx.get("absent", 1))
        counting = asyncio.gather(*(count() for _ in range(4)))
        for _ in range(3):
            await board.compact()
        compacting = False
        await counting
        assert [(await anext(changes)).value for _ in range(counted)] == list(range(1, counted + 1))
    assert await board.scan() == {"count": counted, "late": 1}
    assert await verified(board)


async def test_what_needs_dropped_history_is_told_so_and_the_present_is_whole(board):
    first = await board.put("k", "old")
    await board.put("k", "new", origin="retrieved")
    await board.put("gone", 1)
    await board.delete("gone")
    async with board.task("done") as task:
        await task.run("step", lambda tx: tx.append("list", 1))
    before = await board.entry("k")
    horizon = await drop_all(board)
    assert (await board.status()).horizon == horizon > before.epoch
    assert await board.entry("k") == await board.entry("k", at=horizon) == before
    assert await board.scan(at=horizon) == {"k": "new", "list": [1]}
    for call in (
        board.get("k", at=horizon - 1),
        board.scan(at=first),
        board.history("k"),
        board.history("gone"),
        board.why("k"),
        board.retract(before.epoch),
        board.cancel("done", rollback=True),
        anext(board.watch("", start="beginning")),
        anext(board.watch("", start=horizon - 1)),
        anext(board.watch("", start="beginning", cursor="late")),
    ):
        with pytest.raises(Compacted) as refusal:
            await call
        assert refusal.value.horizon == horizon
    assert "compacted" in (await board.explain("done")).cut[0]

    async def copy(tx):
        tx.put("copy", await tx.get("k"))

    await board.run(copy, cause=before.epoch)
    assert (await board.entry("copy")).tainted and "compacted" in (await board.why("copy")).cut[0]
    await board.retract(await board.put("k", "newer"))
    assert await board.get("k") == "new"
    assert [each.kind for each in await board.history("k", since=horizon)] == ["put", "retract"]
    await board.put("gone", 2)
    with pytest.raises(Compacted, match=f"since={horizon}"):
        await board.history("gone")
    assert [each.value for each in await board.history("gone", since=horizon)] == [2]
    assert (await anext(board.watch("k", start=horizon))).value == "newer"
    assert await verified(board)


async def test_a_business_key_is_not_paid_twice_past_the_horizon(board):
    refund = refunding([])

    async def pay(id, cents=5):
        async with board.task(id, account="desk") as task:
            return await task.call(refund, {"cents": cents}, key="refund:7", cost={"usd": 2})

    await board.fund("desk", {"usd": 100})
    async with board.worker(refund):
        await pay("first")
        for id in ("second", "third"):
            await drop_all(board)
            assert await pay(id) == {"receipt": 1}
        with pytest.raises(KeyReused):
            await pay("fourth", cents=6)
        with pytest.raises(TaskClosed):
            await pay("first")
        assert [(each.args, each.result) for each in await board.effects()] == [({"cents": 5}, {"receipt": 1})]
        await board.cancel("fourth")
        await board.configure(key_retention=0)
        await drop_all(board)
        assert await pay("first") == {"receipt": 2}
    assert (await board.budgets("account:"))[0].spent == {"usd": 4}


async def test_status_names_what_holds_the_horizon_back(board):
    async with board.watch("quiet/", cursor="idle"), board.watch("k", cursor="slow"):
        unhandled = await board.put("k", 1)
    with pytest.raises(ZeroDivisionError):
        async with board.task("paused", on_error="suspend") as task:
            await task.run("step", lambda tx: tx.put("step", 1))
            raise ZeroDivisionError
    assert await drop_all(board) == unhandled - 1
    assert [(each.kind, each.id) for each in (await board.status()).anchors] == [("cursor", "slow"), ("task", "paused")]
    async with board.watch("k", cursor="slow") as changes:
        assert (await anext(changes)).epoch == unhandled
    await board.drop_cursor("slow")
    with pytest.raises(InvalidInput, match="no cursor"):
        await board.drop_cursor("slow")
    assert unhandled < await drop_all(board) < (await board.entry("step")).epoch
    async with board.task("paused") as task:
        await task.run("step", lambda tx: tx.put("step", 2))
    assert await drop_all(board) > (await board.entry("step")).epoch and await board.get("step") == 1
    epoch = await board.put("quiet/at last", 1)
    assert (await anext(board.watch("quiet/", cursor="idle"))).epoch == epoch


async def test_a_waiting_watch_outlives_the_horizon(board):
    async with board.watch("quiet/") as changes:
        waiting = asyncio.ensure_future(anext(changes))
        await board.put("other", 1)
        await drop_all(board)
        epoch = await board.put("quiet/at last", 1)
        assert (await waiting).epoch == epoch


async def test_it_runs_unasked_once_there_is_enough_to_drop(board, monkeypatch):
    monkeypatch.setattr(planning, "LEAST_BYTES", 20_000)
    await board.configure(retention=0)
    last = max([await board.put("k", "x" * 1000) for _ in range(30)])

    async def has_moved():
        return (await board.status()).horizon > last // 2

    await until(has_moved)


async def test_one_that_plans_ahead_drops_nothing_before_its_time(board, monkeypatch):
    monkeypatch.setattr(planning, "LEAST_BYTES", 20_000)
    monkeypatch.setattr(Compactor, "_lead", lambda _: 0.7)
    await board.configure(retention=0.7)
    for _ in range(10):
        await board.put("k", "x" * 50_000)
    sent = {}

    async def has_moved():
        now = time.time()
        sent[await board.put("k", 0)] = now
        return (await board.status()).horizon

    await until(has_moved)
    horizon, now = (await board.status()).horizon, time.time()
    assert now - max(at for epoch, at in sent.items() if epoch <= horizon) >= 0.7


async def test_a_restart_and_lost_files_start_from_the_checkpoint_and_old_bytes_are_gone(own_server):
    folder = own_server.folder
    async with connect(folder) as board:
        await board.put("k", "the-old-marker")
        await own_server.stop()
        await own_server.start()
        await board.put("k", "the-new-marker")
        await drop_all(board)
        await board.put("person", "the-erased-marker")
        await board.compact()
        await board.erase(key="person")
        await board.configure(retention=None)
        horizon = (await board.compact()).horizon
        held = b"".join(data for _, data in contents(folder))
        assert b"the-new-marker" in held and b"the-old-marker" not in held and b"the-erased-marker" not in held
        await own_server.kill()
        (folder / "boards" / "default" / "projections.sqlite").unlink()
        await own_server.start()
        assert (await board.get("k"), (await board.status()).horizon) == ("the-new-marker", horizon)
        assert await verified(board)


async def test_a_copy_that_does_not_give_the_same_state_is_thrown_away(board, monkeypatch):
    await board.put("k", 1)
    await board.configure(retention=0)
    with monkeypatch.context() as planted:
        planted.setattr(Sieve, "_write_kept", lambda self, epoch, nth, written: replace(written, value=Json(b"2")))
        with pytest.raises(ServerFault):
            await board.compact()
    assert (await board.get("k"), (await board.status()).horizon) == (1, 0)
    assert (await board.compact()).generation == 1 and await board.get("k") == 1


async def test_a_conversation_that_is_older_than_the_horizon_is_told_what_may_have_changed(board):
    for key in ("same", "changed", "deleted", "dir/a", "dir/b"):
        at = await board.put(key, 1)
    note = Note(dict.fromkeys(("same", "changed", "deleted"), at), {"dir/": at})
    await board.put("changed", 2)
    await board.delete("deleted")
    await board.delete("dir/b")
    horizon, memory = await drop_all(board), Memory(link_of(board))
    async with board.turn() as tx:
        told = {each.resource: each.now for each in await memory.changes(tx, note)}
        assert told == {"changed": 2, "deleted": None, "dir/*": ["dir/a"]}
        note.advance(horizon)
        assert await memory.changes(tx, note) == []
