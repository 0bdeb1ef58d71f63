"""Large values in the log: what is let in, and what compactions, backups and standbys keep."""

import asyncio

import msgspec
import pytest

from epochboard.client import InvalidInput
from epochboard.client.board import link_of
from epochboard.projections import builder
from epochboard.schemas.base import Ready
from epochboard.schemas.limits import PIECE_BYTES
from epochboard.schemas.wire import Upload
from epochboard.server.compaction import rewrite
from tests.client.test_large_values import small, text
from tests.ops.cli.support import run
from tests.server.faults.support import serving
from tests.support.logs import stored_batches


async def upload(board, data, id="u"):
    for start in range(0, len(data), PIECE_BYTES):
        piece = Upload(id, len(data), start, data[start : start + PIECE_BYTES])
        ready = (await link_of(board).call(piece, Ready)).ready
    return ready


async def logged(board):
    """The name in each large value that the log holds, as often as it holds it."""
    parts = [part for batch in await stored_batches(link_of(board)) for part in batch.parts]
    return sorted(part.text[2:].partition(">")[0] for part in parts if part.start == 0)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'"' + b"x" * 600_000, "must be JSON"),
        (b'"\xff' + b"x" * 100_000 + b'"', "must be JSON"),
        (b"[" * 65 + b"1," * 50_000 + b"1" + b"]" * 65, "64 levels"),
        (b"[" + b"1," * 500_000 + b"1e999]", "must be JSON"),
    ],
    ids=["cut short", "not UTF-8", "deep", "out of range, among very many members"],
)
async def test_an_upload_that_is_no_value_is_refused_and_not_logged(board, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        await upload(board, data)
    assert await logged(board) == []


async def test_pieces_must_come_in_order(board):
    assert not (await link_of(board).call(Upload("u", 9, 0, b"[1,"), Ready)).ready
    with pytest.raises(InvalidInput, match="starts at 3"):
        await link_of(board).call(Upload("u", 9, 6, b"44]"), Ready)


async def test_a_compaction_keeps_just_what_is_referred_to_and_so_does_a_backup(tmp_path):
    live = {"a": text("live"), "b": text("live"), "list": [small("item")], "again": small("again")}
    async with serving(tmp_path / "data") as board:
        for key in ("a", "b"):
            await board.put(key, small("overwritten"))
            await board.put(key, live[key])
        await board.run(lambda tx: tx.append("list", small("item")))
        await board.put("gone", small("erased"))
        await board.put("again", small("again"))
        await board.forget("again")
        await board.put("again", small("again"))
        assert await upload(board, msgspec.json.encode(small("abandoned")))
        assert await logged(board) == ["abandoned", "again", "again", "erased", "item", "live", "overwritten"]

        await board.erase(key="gone", reason="asked")
        await board.compact()
        assert set(await logged(board)) == {"again", "item", "live", "overwritten"}
        assert await board.scan() == live
        assert [each.value for each in await board.history("a")] == [small("overwritten"), live["a"]]

        await board.configure(retention=0.001)
        for _ in range(2):
            await board.compact()
            assert await logged(board) == ["again", "item", "live"]
            assert await board.scan() == live
        await run("verify", "--data", tmp_path / "data")
        await run("audit", "--data", tmp_path / "data")
        await run("backup", tmp_path / "backup", "--data", tmp_path / "data")
    await run("restore", tmp_path / "backup", "--data", tmp_path / "copy")
    async with serving(tmp_path / "copy") as board:
        assert await board.scan() == live
    assert (await run("get", "a", "--data", tmp_path / "copy")).json == live["a"]


async def test_values_that_are_written_during_compactions_all_arrive(board, join):
    writer, values = await join("writer"), {f"k/{n}": text(n, 900_000) for n in range(12)}

    async def write():
        for key, value in values.items():
            await writer.put(key, value)

    writing = asyncio.create_task(write())
    while not writing.done():
        await board.compact()
    await writing
    assert await board.scan("k/") == values


@pytest.mark.parametrize("first", ["is erased", "falls behind the horizon"])
async def test_a_value_that_only_a_dropped_use_kept_through_a_forgetting_is_carried_again(board, first, monkeypatch):
    monkeypatch.setattr(rewrite, "BATCH_BYTES", 1)
    monkeypatch.setattr(builder, "TRANSACTION_EVENTS", 0)
    await board.run(lambda tx: tx.put("first", small("terms")), subject="user:7")
    if first == "falls behind the horizon":
        await board.delete("first")
        await board.configure(retention=0.001)
    async with board.task("holding the horizon"):
        await board.put("second", small("terms"))
        await board.forget("second")
        await board.put("third", small("terms"))
        assert await logged(board) == ["terms"]
        if first == "is erased":
            await board.erase(subject="user:7")
        await board.compact()
    assert await logged(board) == ["terms", "terms"]
    assert await board.get("third") == small("terms")
