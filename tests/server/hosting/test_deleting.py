"""Listing boards, deleting one, and connecting without creating one."""

import asyncio
import shutil

import pytest

from epochboard.client import Forbidden, InvalidInput, Outdated, connect, connect_sync
from epochboard.client.connection.link import open_link
from epochboard.schemas.base import Done
from epochboard.schemas.boards import DeleteBoard
from epochboard.schemas.subjects import sender_of
from epochboard.server import embedded
from epochboard.server.hosting import server_calls
from tests.ops.cli.support import run
from tests.server.core.authority.support import issue
from tests.server.hosting.support import get, listed, put
from tests.support.erasure import holders
from tests.support.waiting import until


def delete(folder, name, *flags, code=0):
    return run("board", "delete", name, "--data", folder, *flags, code=code)


async def test_a_deleted_board_leaves_no_bytes_and_no_credential_and_its_name_starts_afresh(tmp_path):
    async with embedded(tmp_path) as server, connect(server.url, "op", "shop") as board:
        await board.put("k", "card 4242")
        await put(server.url, "shop-2", value="kept")
        url = await issue(board, "clerk", read=("",))
        async with connect(server.url, "op", "shop-2") as neighbour:
            kept = await issue(neighbour, "clerk", read=("",))

        said = " ".join((await delete(tmp_path, "shop", "--dry-run")).out.split())
        assert "1 key" in said and "clerk" in said and "1 client" in said
        assert "--yes" in (await delete(tmp_path, "shop", code=1)).err
        assert "is for one board" in (await run("board", "list", "--url", url, code=1)).err
        assert holders("card 4242", tmp_path)

        assert (await delete(tmp_path, "shop", "--yes", "--json")).json["deleted"]
        await until(lambda: not holders("card 4242", tmp_path) and not holders("agent.shop.clerk", tmp_path))
        with pytest.raises(InvalidInput, match="any more"):
            await board.get("k")
        assert list(await listed(tmp_path)) == ["shop-2"]
        assert "no board named" in (await delete(tmp_path, "shop", "--yes", code=1)).err

        assert await get(server.url, "shop") is None
        with pytest.raises(Forbidden):
            async with connect(url, timeout=5):
                pass
        async with connect(kept) as clerk:
            assert await clerk.get("k") == "kept"

        async with open_link(server.url, session=False) as link, link.to_server("late") as asking:
            with pytest.raises(Outdated):
                await asking.call(DeleteBoard("shop", life=0), Done)
        assert list(await listed(tmp_path)) == ["shop", "shop-2"]


async def test_a_client_of_a_deleted_board_never_works_on_its_successor(server, board_name):
    async with connect(server.url, "old", board_name) as old:
        await old.put("k", "old")
        async with old.watch("") as watch, open_link(server.url, session=False) as link, link.to_server("op") as asking:
            change = asyncio.ensure_future(anext(watch))
            await asking.call(DeleteBoard(board_name, life=0), Done)
            for number in range(5):
                await put(server.url, board_name, "new", number)
            for call in (old.put("k", "leaked"), old.get("new")):
                with pytest.raises(InvalidInput, match="was deleted"):
                    await call
            with pytest.raises(InvalidInput, match=r"was deleted|any more"):
                await asyncio.wait_for(change, 10)
    assert await get(server.url, board_name) is None


async def test_a_deletion_that_was_cut_short_is_finished_at_the_next_start(tmp_path):
    data = tmp_path / "data"
    async with embedded(data) as server:
        await put(server.url, "shop", value="card 4242")
    assert "No server is running" in (await delete(data, "shop", "--yes", code=1)).err
    shutil.copytree(data, tmp_path / "before")
    async with embedded(data):
        await delete(data, "shop", "--yes")
    shutil.copytree(tmp_path / "before/boards", data / "boards", dirs_exist_ok=True)
    (stream,) = (tmp_path / "before").glob("nats/jetstream/*/streams/EPOCHBOARD_shop")
    shutil.rmtree(placeholder := data / stream.relative_to(tmp_path / "before"))
    shutil.copytree(stream, placeholder)
    async with embedded(data):
        await until(lambda: not holders("card 4242", data))
        assert await listed(data) == {}


async def test_the_list_comes_in_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(server_calls, "PAGE", 2)
    async with embedded(tmp_path) as server:
        assert "no board yet" in (await run("board", "list", "--data", tmp_path)).out
        for name in "ebdca":
            await put(server.url, name)
        assert list(await listed(tmp_path)) == list("abcde")


def test_only_an_operator_can_address_the_server():
    assert sender_of("epochboard.request.@server.operator.me").board == "@server"
    assert sender_of("epochboard.request.@server.agent.me") is None


async def test_connecting_need_not_create_the_board(server, board_name):
    for _ in range(2):
        with pytest.raises(InvalidInput, match="no board named"):
            async with connect(server.url, "a", board_name, create=False):
                pass
    with pytest.raises(InvalidInput, match="no board named"):
        connect_sync(server.url, "a", board_name, create=False)
    await put(server.url, board_name)
    async with connect(server.url, "a", board_name, create=False) as board:
        assert await board.get("k") == 1
