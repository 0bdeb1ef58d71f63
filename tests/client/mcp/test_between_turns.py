"""What happens to a model's reads while its conversation has no open turn."""

import pytest

from epochboard.client.mcp.conversation import Conversation, Edit, Refused
from tests.support.expiry import expire_turns

NOTE = [Edit("put", "note", "x")]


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
    with pytest.raises(Refused) as refused:
        await conversation.write(NOTE, "")
    assert await board.get("note") is None
    assert await conversation.write(NOTE, refused.value.id)
    return refused.value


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
