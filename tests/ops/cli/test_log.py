import sqlite3
from contextlib import closing, suppress

import jsonschema
import msgspec
import pytest

from epochboard.client import Conflict, board_tool, connect
from epochboard.ops.cli.output import as_text
from epochboard.schemas import admin, commands
from epochboard.schemas.calls import CALLS
from epochboard.schemas.events import Event
from epochboard.server import embedded
from tests.ops.cli.support import run


async def collide(board, other):
    tx = board.turn()
    await tx.get("hot")
    await other.put("hot", 1)
    tx.put("hot", 2)
    with suppress(Conflict):
        await tx.commit()
    await tx.abort()


async def test_tail_filters(cli, board, join):
    other = await join("other")
    epochs = [await who.put(key, 0) for who, key in ((board, "a/1"), (other, "a/2"), (other, "b"))]

    async def shown(*filters):
        return [each["epoch"] for each in (await cli("tail", "--no-follow", "--json", *filters)).lines]

    assert await shown() == list(range(1, epochs[-1] + 1))
    assert await shown("--from", epochs[1]) == epochs[1:]
    assert await shown("--key", "a/") == epochs[:2]
    assert await shown("--agent", "other", "--kind", "commit") == epochs[1:]
    assert await shown("--key", "a/", "--last", 1) == epochs[1:2]
    assert await shown("--key", "a/", "--last", 50) == epochs[:2]
    assert await shown("--last", 0) == await shown("--from", 10**6) == []
    assert "'commit'" in (await cli("tail", "--kind", "comit", code=2)).err


async def test_conflicts_names_the_key_that_turns_collided_on(cli, board, join):
    assert "No conflicts" in (await cli("conflicts")).out
    await collide(board, await join("other"))
    [spot] = (await cli("conflicts", "--json")).json["resources"]
    assert (spot["resource"], spot["codes"]) == ("hot", {"StaleGeneration": 1})
    assert "hot" in (await cli("conflicts")).out


async def test_real_events_and_commands_fit_the_published_schema(cli, board, join):
    @board_tool
    async def pay(ctx, cents: int):
        return {"paid": cents}

    await collide(board, await join("other"))
    async with board.worker(pay), board.task("t", budget={"usd": "5"}) as task:
        await task.call(pay, {"cents": 1}, cost={"usd": "0.01"})
        async with task.reserve(usd="1"), task.turn() as tx:
            await tx.intend("sum")
            tx.derive("sum", await tx.scan("hot"))
    await board.retract(await board.put("hot", 3))
    await board.forget("hot")
    await cli("agent", "add", "ana")
    await cli("policy", "pay=always")

    published = (await run("schema")).json
    jsonschema.Draft202012Validator.check_schema(published)
    events = jsonschema.Draft202012Validator((await run("schema", "events")).json)
    lines = (await cli("tail", "--no-follow", "--json")).lines
    assert len({line["kind"] for line in lines}) >= 15
    for line in lines:
        events.validate(line)
        as_logged = msgspec.json.encode(msgspec.json.decode(as_text(line), type=Event))
        events.validate(msgspec.json.decode(as_logged))
    assert not events.is_valid(lines[0] | {"kind": "nonsense"})
    assert not events.is_valid({"kind": "commit", "agent": "a"})
    assert len((await cli("tail", "--no-follow")).out.splitlines()) == len(lines)

    calls = jsonschema.Draft202012Validator((await run("schema", "commands")).json)
    assert {call.__name__ for call in CALLS} <= set(published["$defs"])
    for call in (commands.Retract(7, "why"), admin.Resolve("e", True, "", msgspec.Raw(b'{"a": 1}'))):
        sent = msgspec.json.decode(msgspec.json.encode(call))
        calls.validate(sent)
        assert not calls.is_valid(sent | {"extra": 1})


async def test_verify_finds_altered_projections_and_rebuild_mends_them(tmp_path):
    async with embedded(tmp_path), connect(tmp_path) as board:
        await board.put("k", 1)
        await board.put("k", 2)
        assert (await run("verify", "--data", tmp_path, "--json")).json["ok"]
        [file] = tmp_path.glob("boards/default/*.sqlite")
        with closing(sqlite3.connect(file)) as db, db:
            db.execute("UPDATE journal SET agent = 'nobody'")
        assert "journal" in (await run("verify", "--data", tmp_path, code=1)).out
        assert "Rebuilt" in (await run("rebuild", "--data", tmp_path)).out
        assert "match" in (await run("verify", "--data", tmp_path)).out


async def test_a_fresh_server_is_empty_and_stays_so(tmp_path):
    async with embedded(tmp_path):
        for command in (["ls"], ["tasks"], ["effects"], ["obligations"], ["approvals"], ["budget"], ["agent", "list"]):
            assert "is empty" in (await run(*command, "--data", tmp_path)).out
            assert (await run(*command, "--data", tmp_path, "--json")).json == []
        for command in ("status", "conflicts", "verify", "rebuild", "policy"):
            assert (await run(command, "--data", tmp_path)).out
            assert isinstance((await run(command, "--data", tmp_path, "--json")).json, dict)
        assert (await run("tail", "--no-follow", "--json", "--data", tmp_path)).out == ""
        await run("get", "k", "--data", tmp_path, code=1)
        assert not list(tmp_path.glob("boards/*"))


@pytest.mark.parametrize("command", [["ls"], ["status"], ["verify"], ["put", "k", "1"]])
async def test_no_folder_is_made_or_filled(tmp_path, command):
    for folder in (tmp_path / "absent", tmp_path):
        assert "epochboard serve --data" in (await run(*command, "--data", folder, code=1)).err
    assert not list(tmp_path.iterdir())
