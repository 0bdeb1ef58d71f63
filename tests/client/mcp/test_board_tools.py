"""`epochboard mcp` through the official client. A process takes a second to start, so each serves several checks."""

from mcp import types

from epochboard.client import connect
from epochboard.client.mcp.blackboard import Blackboard
from tests.client.mcp.support import both_protocols
from tests.support.waiting import until


def changes(refusal):
    return [(each["key"], each["seen"], each["now"], each["agent"]) for each in refusal["changes"]]


@both_protocols
async def test_a_stale_write_is_refused_with_what_changed_and_the_model_goes_on(start, board, issue, mode):
    await board.put("plan", ["a"])
    async with start(url=await issue("writer", "--read", "plan", "--write", "plan"), mode=mode) as model:
        read = await model.ok("board_get", keys=["plan", "plan/b"])
        assert (read["entries"][0]["value"], read["missing"]) == (["a"], ["plan/b"])
        await board.put("plan", ["a", "b"])

        refusal = await model.refused("board_put", "StaleGeneration", key="plan", value=["a", "c"])
        assert changes(refusal) == [("plan", ["a"], ["a", "b"], "operator")]
        assert await model.refused("board_put", "StaleGeneration", key="plan", value=["a", "c"]) == refusal
        assert await board.get("plan") == ["a", "b"]

        done = await model.ok("board_put", key="plan", value=["a", "b", "c"], seen_refusal=refusal["refusal"])
        entry = await board.entry("plan")
        assert (entry.value, entry.agent, entry.epoch) == (["a", "b", "c"], "writer", done["epoch"])
        await model.ok("board_put", key="plan", value=["its own write is no conflict"])

        # The miss was read three commits ago, and still counts. Reading it again is the other way to go on.
        await board.put("plan/b", 1)
        assert changes(await model.refused("board_delete", "StaleGeneration", key="plan")) == [
            ("plan/b", None, 1, "operator")
        ]
        await model.ok("board_get", keys=["plan/b"])
        await model.ok("board_delete", key="plan")
        assert await board.entry("plan") is None
        assert (await board.conflicts()).refused == 2

        await model.refused("board_get", "Forbidden", keys=["secret"])
        await model.refused("board_put", "Forbidden", key="secret", value=1)
        await model.ok("board_put", key="plan", value=None)
        assert await board.scan("") == {"plan": None, "plan/b": 1}


@both_protocols
async def test_what_a_model_has_been_shown(start, board, mode):
    async with start(mode=mode) as model:
        for check in (
            reading_again_shows_the_present_and_forgives_only_that_key,
            a_scan_covers_its_whole_prefix,
            conversations_do_not_vouch_for_each_other,
            edits_are_all_or_nothing,
            a_key_that_was_never_read_is_not_overwritten_unseen,
            retraction_and_forgetting_reach_the_model,
            an_operators_credential_gives_no_operators_powers,
            bad_input_is_named_and_loses_no_read,
            l0_records_what_it_would_refuse,
            taint_outlasts_a_release,
        ):
            await check(model, board)
            await model.ok("board_release")


async def reading_again_shows_the_present_and_forgives_only_that_key(model, board):
    await model.ok("board_get", keys=["x", "y"])
    await board.put("x", 1)
    assert (await model.ok("board_get", keys=["x"]))["entries"][0]["value"] == 1
    await model.ok("board_put", key="z", value=1)
    await board.put("x", 2)
    await board.put("y", 2)
    await model.ok("board_get", keys=["x"])
    assert ("y", None, 2, "operator") in changes(await model.refused("board_put", "StaleGeneration", key="z", value=2))
    await model.ok("board_release")
    await model.ok("board_put", key="z", value=3)


async def a_scan_covers_its_whole_prefix(model, board):
    for name in "abc":
        await board.put(f"n/{name}", name)
    first = await model.ok("board_scan", prefix="n/", limit=2)
    assert ([each["key"] for each in first["entries"]], first["more"]) == (["n/a", "n/b"], True)
    await board.delete("n/a")
    second = await model.ok("board_scan", prefix="n/", after="n/b")
    assert ([each["key"] for each in second["entries"]], second["more"]) == (["n/c"], False)
    refusal = await model.refused("board_put", "StaleGeneration", key="count", value=3)
    assert changes(refusal) == [("n/a", "a", None, "operator")]
    await model.ok("board_put", key="count", value=2, seen_refusal=refusal["refusal"])
    await model.ok("board_put", key="n/d", value="d")
    await model.ok("board_put", key="count", value=3)


async def conversations_do_not_vouch_for_each_other(model, board):
    for name in ("one", "two"):
        await model.ok("board_get", keys=["seat"], conversation=name)
    await model.ok("board_put", key="seat", value="one", conversation="one")
    await model.refused("board_put", "StaleGeneration", key="seat", value="two", conversation="two")
    assert await board.get("seat") == "one"


async def edits_are_all_or_nothing(model, board):
    await board.put("e/text", "not a list")
    put = {"op": "put", "key": "e/a", "value": 1}
    await model.refused("board_write", "InvalidInput", edits=[put, {"op": "append", "key": "e/text", "value": 1}])
    await model.ok("board_append", key="e/list", item={"n": 1})
    assert await board.entry("e/a") is None
    await model.ok("board_increment", key="e/sum", by=2)
    await model.ok("board_write", edits=[put, {"op": "delete", "key": "e/text"}])
    assert await board.scan("e/") == {"e/a": 1, "e/list": [{"n": 1}], "e/sum": 2}


async def a_key_that_was_never_read_is_not_overwritten_unseen(model, board):
    await model.ok("board_get", keys=["other"])
    await board.put("blind", 1)
    refusal = await model.refused("board_put", "WriteConflict", key="blind", value=2)
    assert changes(refusal) == [("blind", None, 1, "operator")]
    await board.put("blind", 5)
    again = await model.refused("board_put", "StaleGeneration", key="blind", value=2, seen_refusal=refusal["refusal"])
    await model.ok("board_put", key="blind", value=6, seen_refusal=again["refusal"])


async def retraction_and_forgetting_reach_the_model(model, board):
    wrong = await board.put("fact", "wrong")
    await model.ok("board_get", keys=["fact"])
    await model.ok("board_put", key="conclusion", value="from wrong")
    await board.retract(wrong, reason="It was wrong.")
    assert await board.entry("conclusion") is None
    refusal = await model.refused("board_put", "CausalCascade", key="conclusion", value="again")
    await model.ok("board_put", key="fact", value="private", seen_refusal=refusal["refusal"])
    await board.forget("fact")
    refusal = await model.refused("board_put", "Forgotten", key="conclusion", value="x")
    assert "private" not in str(refusal)
    await model.ok("board_put", key="conclusion", value="without it", seen_refusal=refusal["refusal"])


async def an_operators_credential_gives_no_operators_powers(model, board):
    names = {"get", "scan", "search", "put", "delete", "append", "increment", "write", "start", "release"}
    assert set(await model.tools()) == {f"board_{name}" for name in names}
    await board.put("rules", ["be kind"], origin="user")
    await model.refused("board_put", "Forbidden", key="rules", value=[])
    await model.refused("board_append", "Forbidden", key="rules", item="or not")
    await model.refused("board_delete", "Forbidden", key="rules")
    await model.refused("board_put", "InvalidInput", key="mine", value=1, origin="user")
    await model.refused("board_retract", "InvalidInput", epoch=1)
    assert await board.get("rules") == ["be kind"]
    await board.put("rules", ["not left reserved"], origin="user")
    await model.ok("board_put", key="mine", value=1)
    assert ((entry := await board.entry("mine")).agent, entry.origin) == ("mcp", "model")


async def bad_input_is_named_and_loses_no_read(model, board):
    await model.ok("board_get", keys=["held"])
    assert "keys" in (await model.refused("board_get", "InvalidInput", keys="held"))["message"]
    await model.refused("board_put", "InvalidInput", key="", value=1)
    await model.refused("board_write", "InvalidInput", edits=[{"op": "put", "key": "k"}])
    await board.put("held", 1)
    await model.refused("board_put", "InvalidInput", key="big", value="x" * 2**25)
    await model.refused("board_put", "StaleGeneration", key="held", value=2)


async def l0_records_what_it_would_refuse(model, board):
    await board.configure(isolation="L0")
    await model.ok("board_get", keys=["trial"])
    await board.put("trial", 1)
    await model.ok("board_put", key="result", value=1)
    await model.ok("board_put", key="result", value=2)
    assert (await board.conflicts()).let_through == 1
    await board.configure(isolation="L4")


async def taint_outlasts_a_release(model, board):
    await board.put("page", "from the web", origin="retrieved")
    await model.ok("board_get", keys=["page"])
    await model.ok("board_release")
    await model.ok("board_put", key="summary", value="of the page")
    assert (await board.entry("summary")).tainted


async def test_a_write_in_doubt_whose_connection_has_closed_is_neither_repeated_nor_in_the_way(server, board):
    async def call(name, **arguments):
        return (await tools.call_tool(types.CallToolRequestParams(name=name, arguments=arguments))).structured_content

    async with connect(server.url, "model", board.name) as first:
        link, tools = first._link, Blackboard(first)

        def send_and_hear_no_more(data, send=link._transport.send):
            if b'"increment"' in data:
                link.on_message, link.timeout = lambda data: None, 0.1
                for pending in link.outbox.calls.values():
                    pending.timeout = 0.1
            send(data)

        link._transport.send = send_and_hear_no_more
        assert "Send exactly that write again" in (await call("board_increment", key="n"))["message"]
        await until(lambda: board.get("n"))
    tools.use(board)
    assert "Read its keys" in (await call("board_increment", key="n"))["message"]
    assert [each["value"] for each in (await call("board_get", keys=["n"]))["entries"]] == [1]


async def test_the_advice_on_a_stale_entry_names_the_tools_own_argument(start, board):
    await board.put("source", 1)
    async with board.turn() as tx:
        tx.derive("summary", await tx.get("source"))
    await board.put("source", 2)
    async with start() as model:
        refusal = await model.refused("board_get", "CausalCascade", keys=["source", "summary"])
        assert refusal["message"] == (
            "'summary' is stale: something it was derived from has changed. "
            "Derive it again, or read it with allow_stale."
        )
        await model.ok("board_get", keys=["summary"], allow_stale=True)
