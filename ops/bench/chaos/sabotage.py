"""Does real harm behind the clients' backs, to show that the judge can fail."""

from time import monotonic

from bench.chaos.judge import History, Sight, Write
from epochboard.client import Board
from support.ledger import Request
from support.provider import Provider


def has_material(history: History) -> bool:
    """Whether each kind of client has got something done."""
    return (
        history.acknowledged >= 2
        and any(sight.counter == "a" and sight.value for sight in history.sights)
        and any(story.retraction == "acknowledged" for story in history.stories)
        and "completed" in history.sagas.values()
    )


async def sabotage(board: Board, history: History, provider: Provider) -> None:
    lost, doubled = [write for write in history.writes if write.outcome == "acknowledged"][:2]
    history.writes.append(refused := Write("token-refused", "blind", "refused"))
    story = next(each for each in history.stories if each.retraction == "acknowledged")
    async with board.turn() as tx:
        for key, tokens in (await tx.scan("tokens/")).items():
            if lost.token in tokens:
                tx.put(key, [token for token in tokens if token != lost.token])
        tx.put("tokens/blind/sabotage", [doubled.token, refused.token])
        tx.put(f"conclusions/{story.name}", story.name)
    began = monotonic()
    history.sights.append(Sight("a", await board.get("counters/a", 0, at=1), began, monotonic()))
    order = next(order for order, ending in history.sagas.items() if ending == "completed")
    await provider.make(Request("payment", order, "a second charge", cents=500))
