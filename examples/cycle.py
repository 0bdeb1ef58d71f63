"""Two scripted agents react to each other's edits for ever, until the board refuses the cycle."""

import asyncio

from epochboard.client import Board, CausalCycle, connect
from support.local import run_locally

MAX_LOOPS = 3


async def react(board: Board, watched: str, written: str) -> CausalCycle | None:
    async for change in board.watch(watched, start="beginning"):
        try:
            async with board.turn(cause=change, max_loops=MAX_LOOPS) as tx:
                tx.put(written, f"{board.agent}'s answer to epoch {change.epoch}")
        except CausalCycle as refusal:
            return refusal
    return None


async def main(target: str) -> int:
    async with (
        connect(target, agent="author", board="cycle") as author,
        connect(target, agent="critic", board="cycle") as critic,
    ):
        await author.put("draft", "a first draft")
        agents = [
            asyncio.create_task(react(critic, "draft", "review")),
            asyncio.create_task(react(author, "review", "draft")),
        ]
        refusal = await next(asyncio.as_completed(agents))
        for agent in agents:
            agent.cancel()
        await asyncio.wait(agents)

        commits = len(await author.history("draft")) + len(await author.history("review"))
        print(f"A scripted author and critic answer each other's every edit, with max_loops={MAX_LOOPS}.\n")
        print(f"  {commits} commits are accepted, then {type(refusal).__name__}:\n  {refusal}")
        return commits


if __name__ == "__main__":
    run_locally(main)
