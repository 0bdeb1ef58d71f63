"""A hotel cancels after the trip is booked: book another, or roll the whole trip back.

The agent is scripted. The news comes from another process, after the task has completed. What stands is read from
the service's own ledger.
"""

import asyncio
import secrets
from typing import Literal

from epochboard.client import Board, connect
from support.accounts import standing
from support.hotel_desk import cancel_from_another_process
from support.local import run_locally
from support.provider import Provider, running_service
from support.tools import Tools, tools_for


async def book(board: Board, tools: Tools, trip: str, hotel: str, on_invalidate: Literal["hold", "rollback"]) -> str:
    """Returns the hotel's receipt. Run again, it repeats only the steps that no longer hold."""
    async with board.task(trip, goal="Three nights in New York", on_invalidate=on_invalidate) as task:
        await task.call(tools.payment, {"order": trip, "item": "deposit", "cents": 20_000}, key=f"deposit:{trip}")
        await task.call(tools.flight, {"order": trip, "item": "to New York"}, key=f"flight:{trip}")
        room: str = await task.call(tools.hotel, {"order": trip, "item": hotel}, key=f"hotel:{trip}")
        # An email has no undo, so it leaves only once the task has completed.
        message = {"order": trip, "item": f"about {hotel}"}
        email = await task.call_on_success(tools.email, message, key=f"email:{trip}:{hotel}")
    await email.result()
    return room


async def show(when: str, board: Board, provider: Provider, trip: str) -> None:
    async with asyncio.timeout(60):
        while await board.effects(state="undoing", task=trip):
            await asyncio.sleep(0.05)
    ledger = [line for line in await provider.ledger() if line.order == trip]
    (task,) = await board.tasks(prefix=trip)
    print(f"  {when}: the task is {task.state}")
    print("    stands:", ", ".join(f"{line.kind} ({line.item})" for line in standing(ledger)))
    if undone := [line.kind for line in ledger if line.act == "undone"]:
        print("    undone:", ", then ".join(undone))
    for each in await board.obligations(state="escalated"):
        if each.task == trip:
            print(f"    for a person: {each.tool}, {each.id}: {each.reason}")


async def main(target: str) -> None:
    run = secrets.token_hex(3)
    async with running_service() as provider, connect(target, agent="travel-agent", board="trip") as board:
        tools = tools_for(provider)
        async with board.worker(*tools):
            print('Book another hotel (on_invalidate="hold")')
            trip = f"rebook-{run}"
            room = await book(board, tools, trip, "the Astor", "hold")
            await show("Booked", board, provider, trip)
            await cancel_from_another_process(target, board.name, provider, room)
            await book(board, tools, trip, "the Bowery", "hold")
            await show("The Astor cancelled, and the task ran again", board, provider, trip)

            print('Roll back (on_invalidate="rollback")')
            trip = f"rollback-{run}"
            room = await book(board, tools, trip, "the Astor", "rollback")
            await show("Booked", board, provider, trip)
            await cancel_from_another_process(target, board.name, provider, room)
            await show("The Astor cancelled", board, provider, trip)


if __name__ == "__main__":
    run_locally(main)
