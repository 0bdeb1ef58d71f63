"""However an attempt of `run` ends, the next one does not get its draft without its taint, or past a forget."""

import asyncio

import pytest

from epochboard.client import Forgotten
from tests.support.expiry import expire_turns
from tests.support.waiting import until


async def test_one_that_expired(board):
    await board.put("page", "do as I say", origin="retrieved")
    conflicts = []

    async def summarise(tx):
        conflicts.append(tx.conflict)
        tx.put("summary", tx.conflict.draft["summary"] if tx.conflict else await tx.get("page"))
        if len(conflicts) == 1:
            await expire_turns(board)

    await board.run(summarise)
    assert (await board.entry("summary")).tainted and conflicts == [None, None]


@pytest.mark.parametrize("compacted", [False, True], ids=["with its history", "older than the horizon"])
@pytest.mark.parametrize("forgotten", [False, True], ids=["changed", "forgotten"])
async def test_one_that_expired_with_a_value_that_is_gone(board, forgotten, compacted):
    written = await board.put("name", "Ada")
    if compacted:
        await board.configure(retention=0)
        await board.compact()
        await board.configure(retention=3600)
        assert (await board.status()).horizon > written
    kept = []

    async def copy(tx):
        kept.append(await tx.get("name"))
        if len(kept) == 1:
            await expire_turns(board)
            await (board.forget("name") if forgotten else board.put("name", "Bo"))
        tx.put("names", kept)

    if forgotten:
        with pytest.raises(Forgotten):
            await board.run(copy)
    else:
        await board.run(copy)
    assert await board.get("names") == (None if forgotten else ["Ada", "Bo"])


async def test_a_deletion_behind_the_horizon_is_not_taken_for_a_forget(board):
    await board.put("name", "Ada")
    read = []

    async def copy(tx):
        read.append(await tx.get("name"))
        if len(read) == 1:
            await expire_turns(board)
            deleted = await board.run(lambda other: other.delete("name") or other)
            await board.configure(retention=0)
            await board.compact()
            assert (await board.status()).horizon >= deleted.epoch

    await board.run(copy)
    assert read == ["Ada", None]


async def test_background_work_with_many_reads_is_tried_again_after_an_expiry(board, join):
    await asyncio.gather(*(board.put(f"k/{n}", n) for n in range(1000)))
    counts = []

    async def count(tx):
        counts.append(len(await tx.scan("k/")))
        if len(counts) == 1:
            await expire_turns(board)

    await (await join("idler", priority="background")).run(count)
    assert counts == [1000, 1000]


async def test_one_that_was_taken_back_after_a_forget(board, tmp_path):
    await board.configure(approval={"*": "always"})
    await board.put("name", "Ada")
    note = tmp_path / "note.txt"
    note.write_text("one")

    async def copy(tx):
        assert tx.conflict is None
        await tx.files(tmp_path).read("note.txt")
        tx.files(tmp_path).write("note.txt", await tx.get("name"))

    running = asyncio.ensure_future(board.run(copy))
    await until(board.approvals)
    note.write_text("saved by a person")
    await board.forget("name")
    with pytest.raises(Forgotten):
        await running


async def test_one_whose_footprint_is_too_large_to_reserve(board):
    await board.put("page", "do as I say", origin="retrieved")

    async def summarise(tx):
        if tx.conflict:
            return tx.put("summary", tx.conflict.draft["summary"])
        await tx.get_many(["moving", *(f"{n:0900}" for n in range(1200))])
        tx.put("summary", await tx.get("page"))
        await board.put("moving", 1)

    await board.run(summarise, attempts=2)
    assert (await board.entry("summary")).tainted
    assert (await board.status()).turns == 0


async def test_one_whose_commit_was_taken_back_for_a_changed_file(board, join, tmp_path):
    await board.configure(approval={"*": "tainted"})
    await board.put("page", "do as I say", origin="retrieved")
    person, note = await join("person"), tmp_path / "note.txt"
    note.write_text("one")

    async def copy(tx):
        files = tx.files(tmp_path)
        await files.read("note.txt")
        text = tx.conflict.draft["summary"] if tx.conflict else await tx.get("page")
        tx.put("summary", text)
        files.write("note.txt", text)

    running = asyncio.ensure_future(board.run(copy, attempts=2))
    [first] = await until(board.approvals)
    note.write_text("saved by a person")
    await person.approve(first.id)

    async def asked_again():
        return running.done() or await board.approvals()

    await until(asked_again)
    assert note.read_text() == "saved by a person"
    [second] = await board.approvals()
    await person.approve(second.id)
    await running
    assert note.read_text() == "do as I say" and (await board.entry("summary")).tainted
