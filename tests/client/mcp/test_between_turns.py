"""What happens to a model's reads while its conversation has no open turn."""

import pytest
from mcp.types import CallToolRequestParams

from epochboard.client.mcp.blackboard import Blackboard
from epochboard.client.mcp.conversation import Conversation, Edit, Refused
from tests.support.expiry import expire_turns

NOTE = [Edit("put", "note", "x")]


async def refused_write(conversation):
    with pytest.raises(Refused) as refused:
        await conversation.write(NOTE, "")
    return refused.value


async def refusal_after(board, change):
    await board.put("name", "Ada")
    await board.run(lambda tx: tx.append("names", "Ada"), subject="ada")
    await board.run(lambda tx: tx.append("names", "Bo"))
    # They were written before the horizon, and are read after it.
    await board.configure(retention=0)
    await board.compact()
    await board.configure(retention=3600)
    conversation = Conversation(board)
    await conversation.get(["name", "names"], False)
    await expire_turns(board)
    await change()
    refused = await refused_write(conversation)
    assert await board.get("note") is None
    assert await conversation.write(NOTE, refused.id)
    return refused


@pytest.mark.parametrize(
    "remove",
    [
        lambda board: board.forget("name"),
        lambda board: board.erase(key="name"),
        lambda board: board.erase(subject="ada"),
    ],
    ids=["forget", "erase", "erase an item"],
)
async def test_a_value_that_is_forgotten_is_not_shown_again(board, remove):
    refused = await refusal_after(board, lambda: remove(board))
    assert (refused.code, refused.changes) == ("Forgotten", {})


async def test_a_value_that_is_deleted_is_only_a_change(board):
    refused = await refusal_after(board, lambda: board.run(lambda tx: tx.delete("name")))
    assert refused.code == "StaleGeneration" and refused.changes["name"].seen == "Ada"


@pytest.mark.parametrize("seen", ["Ada", None], ids=["read", "read as absent"])
async def test_a_refusal_that_is_given_again_does_not_show_what_was_erased_since(board, seen):
    if seen:
        await board.put("name", seen)
    conversation = Conversation(board)
    await conversation.get(["name"], False)
    await board.put("name", "Ada, 12 Elm Street")
    first, again = await refused_write(conversation), await refused_write(conversation)
    assert again.id == first.id and again.changes["name"].now == "Ada, 12 Elm Street"
    await board.erase(key="name")
    refused = await refused_write(conversation)
    assert (refused.code, refused.changes) == ("Forgotten", {})
    assert await conversation.write(NOTE, refused.id)


@pytest.mark.parametrize(("undo", "code"), [("delete", "StaleGeneration"), ("forget", "Forgotten")])
async def test_a_write_that_rests_on_a_refusal_is_refused_once_what_it_showed_has_gone(board, undo, code):
    conversation = Conversation(board)
    await conversation.get(["name", "other"], False)
    await board.put("name", "Ada")
    refusal = await refused_write(conversation)
    await getattr(board, undo)("name")
    await conversation.get(["other"], False)
    with pytest.raises(Refused) as refused:
        await conversation.write([Edit("put", "name", "Ada Lovelace")], refusal.id)
    assert (refused.value.code, await board.get("name")) == (code, None)


async def test_a_key_that_was_read_again_since_the_horizon_is_still_watched(board):
    await board.put("name", "Ada")
    conversation = Conversation(board)
    await conversation.get(["name"], False)
    between = await board.put("other", 1)
    await conversation.get(["name"], False)
    await board.configure(retention=0)
    assert (await board.compact()).horizon >= between
    await board.configure(retention=3600)
    await conversation.get(["name"], False)
    await expire_turns(board)
    await board.erase(key="name")
    assert (await refused_write(conversation)).code == "Forgotten"


async def test_a_value_whose_fate_is_behind_the_horizon_is_not_shown_again(board):
    await board.put("name", "Ada")
    tools = Blackboard(board)
    await tools.call_tool(CallToolRequestParams(name="board_get", arguments={"keys": ["name"]}))
    await expire_turns(board)
    await board.erase(key="name")
    await board.configure(retention=0)
    await board.compact()
    told = await tools.call_tool(CallToolRequestParams(name="board_put", arguments={"key": "note", "value": 1}))
    assert told.structured_content["changes"] == [{"key": "name", "now": None, "agent": "", "epoch": 0}]
