"""After `forget`, a value shows nowhere but in the log's own bytes."""

import asyncio

import pytest

from bench.disks import files_in
from epochboard.client import EffectPending, Forgotten, ReachChanged, StaleGeneration, connect
from epochboard.client.turns.intents import reserve
from epochboard.client.turns.turn import driver_of, state_of
from epochboard.schemas import admin, insight, reports
from epochboard.schemas.footprints import Claim
from epochboard.server import embedded
from epochboard.server.replica import snapshot_file
from tests.server.core.authority.support import derive
from tests.support.erasure import holders
from tests.support.waiting import until

SECRET = "lives-at-12-Example-Street"


async def remember(board):
    """Puts the secret into old and present values, derived entries and a recorded result."""
    await board.put("people/7/address", f"once {SECRET}")
    await board.put("people/7/address", SECRET)
    async with board.turn() as tx:
        tx.append("people/7/notes", SECRET)
    await board.put("people/8/address", "kept-elsewhere")
    await derive(board, "summary", "people/7/address")
    await derive(board, "plan", "summary")
    await derive(board, "reused", "people/7/notes")
    await board.put("reused", "written afresh")
    async with board.task("reader") as task:
        await task.run("look", lambda tx: tx.get("people/7/address"))
    return await board.epoch()


async def everything_shown(board, at):
    keys = ("people/7/address", "people/7/notes", "summary", "plan", "reused")
    shown = {key: await board.history(key) for key in keys}
    shown["past"] = [await board.scan(at=epoch) for epoch in range(1, at + 1)]
    shown["tail"] = await board._link.call(reports.Tail(), dict)
    for report in (insight.Why("plan", at), insight.Explain("reader")):
        shown[type(report).__name__] = await board._link.call(report, dict)
    last, shown["watch"] = await board.put("end", 1), []
    async with board.watch("", start="beginning") as changes:
        while not shown["watch"] or shown["watch"][-1].epoch < last:
            shown["watch"].append(await anext(changes))
    return {where: SECRET in repr(what) for where, what in shown.items()}


async def test_a_preview_changes_nothing_and_is_what_gets_done(board):
    await remember(board)
    epoch = await board.epoch()
    preview = await board.forget(prefix="people/7/", dry_run=True)
    assert (preview.keys, preview.tasks) == (["people/7/address", "people/7/notes", "plan", "summary"], ["reader"])
    assert await board.epoch() == epoch

    await derive(board, "later", "plan")
    with pytest.raises(ReachChanged):
        await board.forget(prefix="people/7/", expect=preview)
    await board.forget(prefix="people/7/", expect=await board.forget(prefix="people/7/", dry_run=True))
    assert await board.scan() == {"people/8/address": "kept-elsewhere", "reused": "written afresh"}


async def test_no_view_of_the_past_shows_it(board):
    at = await remember(board)
    assert all((await everything_shown(board, at)).values())
    await board.forget(prefix="people/7/")
    assert not any((await everything_shown(board, at)).values())


async def test_the_files_lose_it_and_no_rebuild_or_restart_brings_it_back(own_server):
    def files_with(text):
        return [path.name for path in holders(text, own_server.folder / "boards")]

    async with connect(own_server.folder, "operator") as board:
        at = await remember(board)
    await own_server.stop()
    assert {"snapshot", "projections.sqlite"} <= set(files_with(SECRET))

    await own_server.start()
    async with connect(own_server.folder, "operator") as board:
        await board.forget(prefix="people/7/")
        await until(lambda: not files_with(SECRET), timeout=20)

        async def rebuilt():
            return (await board._link.call(admin.Replay("run", "rebuild"), admin.Progress)).finished

        await until(rebuilt)
        await until(lambda: not files_with(SECRET), timeout=20)
    await own_server.kill()
    await own_server.start()
    async with connect(own_server.folder, "operator") as board:
        assert not any((await everything_shown(board, at)).values())
    assert (files_with(SECRET), bool(files_with("kept-elsewhere"))) == ([], True)


async def test_a_snapshot_that_was_being_written_does_not_keep_it(tmp_path, monkeypatch):
    write, go, written = snapshot_file.write, asyncio.Event(), []

    async def slow_write(path, *arguments):
        if path.is_relative_to(tmp_path):
            await go.wait()
        await write(path, *arguments)
        written.append(path)

    monkeypatch.setattr(snapshot_file, "write", slow_write)
    async with embedded(tmp_path) as server, connect(server.url) as board:
        await board.put("second", SECRET)
        for key in ("first", "second"):
            await board.forget(key)
        go.set()
        await until(lambda: any(path.is_relative_to(tmp_path) for path in written))
        await until(lambda: not holders(SECRET, *(path for path in files_in(tmp_path) if path.name == "snapshot")), 5)


@pytest.mark.parametrize("target", [{"key": "people/7"}, {"prefix": "people/"}])
@pytest.mark.parametrize("exists", [True, False])
async def test_an_earlier_turn_cannot_write_there(board, target, exists):
    if exists:
        await board.put("people/7", SECRET)
    with pytest.raises(Forgotten):
        async with board.turn() as tx:
            await tx.get("something-else")
            await board.forget(**target)
            tx.put("people/7", SECRET)
    await board.put("people/7", "told anew")


async def test_a_turn_and_a_task_that_read_it_are_told(board):
    await board.put("person", SECRET)
    with pytest.raises(EffectPending):
        async with board.task("t") as task:
            await task.run("look", lambda tx: tx.get("person"))
            raise EffectPending("suspends it")
    with pytest.raises(Forgotten):
        async with board.turn() as tx:
            tx.put("copy", await tx.get("person"))
            await board.forget("person")
    with pytest.raises(Forgotten):
        await board.task("t").__aenter__()


async def test_a_completed_child_does_not_replay_a_redacted_result(board):
    async def work():
        async with board.task("parent") as parent:
            async with parent.child("child") as child:
                await child.run("look", lambda tx: tx.get("person"))
            raise EffectPending("suspends it")

    await board.put("person", SECRET)
    with pytest.raises(EffectPending):
        await work()
    await board.forget("person")
    with pytest.raises(Forgotten):
        await work()


async def test_no_retraction_brings_it_back(board):
    await board.put("person", SECRET)
    overwrite = await board.put("person", "moved")
    await board.forget("person")
    for epoch in (await board.put("person", "told anew"), overwrite):
        await board.retract(epoch)
        assert await board.get("person") is None


@pytest.mark.parametrize("read", [lambda tx: tx.get("people/7"), lambda tx: tx.scan("people/")])
async def test_a_task_that_read_it_only_in_an_aborted_turn_is_told(board, read):
    async def look(task, read):
        tx = task.turn()
        await read(tx)
        await tx.abort()

    async with board.task("too-early") as early, board.task("bystander") as bystander:
        await look(early, read)
        await board.put("people/7", SECRET)
        await look(bystander, lambda tx: tx.get("people/8"))
        with pytest.raises(Forgotten):
            async with board.task("reader") as task:
                await look(task, read)
                await board.history("people/7")  # Waits for the projections, which then answer for the read.
                assert (await board.forget("people/7")).tasks == ["reader"]
                await task.run("copy", lambda tx: tx.put("copy", SECRET))
        async with board.task("reader") as task:
            await board.put("people/7", "told anew")
            assert (await board.forget("people/7")).tasks == []


async def test_a_task_that_saw_it_only_in_a_conflict_is_told(board):
    async with board.task("t") as task:
        with pytest.raises(StaleGeneration):
            async with task.turn() as tx:
                await tx.get("person")
                await board.put("person", SECRET)
        assert (await board.forget("person")).tasks == ["t"]


@pytest.mark.parametrize("conflicts", [1, 2])
async def test_a_later_attempt_cannot_write_it_from_the_draft(board, join, conflicts):
    other, attempts = await join("other"), []

    async def turn(tx):
        attempts.append(tx)
        tx.put("copy", tx.conflict.draft["copy"] if tx.conflict else await tx.get("person"))
        if len(attempts) > conflicts:
            await other.forget("person")
        else:
            await tx.get(f"contended/{len(attempts)}")
            await other.put(f"contended/{len(attempts)}", 1)

    await board.put("person", SECRET)
    with pytest.raises(Forgotten):
        await board.run(turn)
    assert (len(attempts), await board.get("copy")) == (conflicts + 1, None)


@pytest.mark.parametrize("key", ["read", "written"])
async def test_no_attempt_follows_one_that_a_forget_has_overtaken(board, key):
    await board.put("read", SECRET)
    first = board.turn()
    await first.get("read")
    await board.forget(key)
    with pytest.raises(Forgotten):
        await reserve(driver_of(board.turn()), Claim(("written",)), last=state_of(first))
