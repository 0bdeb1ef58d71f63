"""Twenty scripted workers share a queue of tickets and one account, and a refund waits for a person's approval."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from epochboard.client import Board, Busy, Context, EffectPending, TaskClosed, Turn, board_tool, connect
from support.local import run_locally

BOARD = "support-desk"
WORKERS = 20
TICKETS = 40
REFUND_TICKET = "07"


@dataclass
class Summary:
    answered: int
    drafts: int
    refunds_before_approval: int
    refunds: list[int]
    spent: Decimal


async def handle(board: Board, number: str, drafts: Counter[str], wait: float) -> None:
    """The task is named after the ticket, so only one worker at a time gets inside."""
    async with board.task(f"ticket-{number}", account="desk", budget={"usd": "50"}) as task:

        async def triage(tx: Turn) -> int:
            ticket = await tx.get(f"tickets/{number}")
            async with task.reserve(usd="0.05", model="scripted") as hold:
                drafts[number] += 1  # A model would be called here.
                hold.settle(usd="0.02")
            return int(ticket["refund_cents"])

        if cents := await task.run("triage", triage):
            cost = {"usd": Decimal(cents) / 100}
            await task.call("refund", {"cents": cents}, key=f"refund:{number}", cost=cost, wait=wait)
        async with task.turn() as tx:
            tx.put(f"replies/{number}", f"Handled by {board.agent}.")


async def work(target: str, index: int, drafts: Counter[str]) -> None:
    async with connect(target, agent=f"worker-{index}", board=BOARD) as board:
        numbers = [key.removeprefix("tickets/") for key in await board.scan("tickets/")]
        start = index * len(numbers) // WORKERS
        for number in numbers[start:] + numbers[:start]:
            try:
                await handle(board, number, drafts, wait=0)
            except (Busy, TaskClosed):
                pass  # Another worker has it, or has finished it.
            except EffectPending:
                pass  # It waits for approval, suspended. No process has to stay for it.


async def main(target: str) -> Summary:
    drafts: Counter[str] = Counter()
    refunds: list[int] = []

    @board_tool
    async def refund(ctx: Context, cents: int) -> None:
        refunds.append(cents)

    async with connect(target, agent="manager", board=BOARD) as manager, manager.worker(refund):
        await manager.fund("desk", {"usd": "100"})
        await manager.configure(approval={"refund": "always"})
        async with manager.turn() as tx:
            for number in (f"{n:02}" for n in range(TICKETS)):
                tx.put(f"tickets/{number}", {"refund_cents": 2500 if number == REFUND_TICKET else 0}, origin="user")

        await asyncio.gather(*(work(target, index, drafts) for index in range(WORKERS)))
        answered, early = len(await manager.scan("replies/")), len(refunds)
        (account,) = await manager.budgets("account:desk")
        print(f"{WORKERS} scripted workers answered {answered} of {TICKETS} tickets.")
        print(f"The account has spent {account.spent['usd']} usd and holds {account.held['usd']}.")

        for asked in await manager.approvals():
            print(f"{asked.task} waits: {asked.agent} asks for {asked.tool} {asked.args}. The manager approves.")
            await manager.approve(asked.id)
        async with connect(target, agent="morning-shift", board=BOARD) as board:
            for task in await board.tasks("suspended"):
                await handle(board, task.id.removeprefix("ticket-"), drafts, wait=60)

        (account,) = await manager.budgets("account:desk")
        done = Summary(len(await manager.scan("replies/")), drafts.total(), early, refunds, account.spent["usd"])
        print(f"Now {done.answered} are answered, with {done.drafts} drafts and {len(refunds)} refund.")
        print(f"The account has spent {done.spent} usd of {account.limits['usd']}.")
        return done


if __name__ == "__main__":
    run_locally(main)
