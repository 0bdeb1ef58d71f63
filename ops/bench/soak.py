"""The soak: many sagas against a service that fails, answers late and loses replies, and has no idempotency.

Each saga pays, books a flight and a hotel, and sends an email. It must end completed, undone or listed for a person,
and the board's account must equal the service's own ledger; otherwise the exit status is 1. Plain retry runs the same
sagas against a second service with the same faults. The seed fixes which calls are struck, not how they interleave.
"""

import argparse
import asyncio
import logging
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))

from epochboard.client import Board, EffectFailed, EffectPending, connect
from epochboard.server import embedded
from support.accounts import audit, listed_tasks, repeats, standing
from support.ledger import Fault, Kind, Line, Mishap, Request, Traffic
from support.provider import Provider, Refused, running_service
from support.tools import Tools, tools_for

STEPS: tuple[tuple[Kind, int], ...] = (("payment", 90_000), ("flight", 0), ("hotel", 0), ("email", 0))
TIMEOUT, DELAY, VISIBLE_WITHIN, ATTEMPTS = 1.0, 1.25, 2.0, 5
NEVER_REFUNDED = 0.05
"""The share of orders whose refund is refused every time."""
PATIENCE = 120.0
"""How long one saga, or the compensation queue at the end, may take before it counts as stuck."""

COMPLETED, UNDONE, LISTED, WRONG = "completed", "undone", "listed for a person", "wrong, and nobody told"


@dataclass(frozen=True)
class Plan:
    sagas: int
    share: float
    seed: int
    concurrency: int

    @property
    def orders(self) -> list[str]:
        return [f"saga-{number:05}" for number in range(self.sagas)]

    @property
    def faults(self) -> list[Fault]:
        luck, mishaps = random.Random(self.seed), get_args(Mishap)
        faults = [Fault("refuse", "undo", "payment", order) for order in self.orders if luck.random() < NEVER_REFUNDED]
        for mishap in mishaps:
            delay = DELAY if mishap in ("act_late", "answer_late") else 0.0
            faults.append(Fault(mishap, share=self.share / len(mishaps), seed=self.seed, delay=delay))
        return faults


@dataclass(frozen=True)
class Outcome:
    endings: dict[str, str]
    ledger: list[Line]
    traffic: Traffic
    seconds: float
    discrepancies: Sequence[str] = ()


def endings(orders: Sequence[str], claims: dict[str, str], ledger: Sequence[Line]) -> dict[str, str]:
    """A claim to have completed, or to have undone, counts only if the ledger bears it out."""
    stands: defaultdict[str, list[str]] = defaultdict(list)
    for line in standing(ledger):
        stands[line.order].append(line.kind)
    expected = {COMPLETED: sorted(kind for kind, _ in STEPS), UNDONE: []}

    def ending(order: str) -> str:
        claim = claims.get(order, WRONG)
        return claim if claim == LISTED or sorted(stands[order]) == expected.get(claim) else WRONG

    return {order: ending(order) for order in orders}


async def each_order(plan: Plan, saga: Callable[[str], Awaitable[None]]) -> None:
    orders = iter(plan.orders)

    async def lane() -> None:
        for order in orders:
            await saga(order)

    await asyncio.gather(*(lane() for _ in range(plan.concurrency)))


async def with_epochboard(plan: Plan, target: str) -> Outcome:
    async with running_service() as provider, connect(target, agent="soak", board="soak") as board:
        await provider.misbehave(*plan.faults)
        tools = tools_for(provider, timeout=TIMEOUT, visible_within=VISIBLE_WITHIN, attempts=ATTEMPTS)
        async with board.worker(*tools, concurrency=2 * plan.concurrency, drain=0):
            began = time.monotonic()
            await each_order(plan, lambda order: board_saga(board, tools, order))
            await come_to_rest(board, provider)
            seconds, ledger = time.monotonic() - began, await provider.ledger()
            by_state = {"completed": COMPLETED, "failed": UNDONE}
            claims = {task.id: by_state.get(task.state, WRONG) for task in await board.tasks()}
            claims |= dict.fromkeys(await listed_tasks(board), LISTED)
            found = await audit(board, ledger)
            return Outcome(endings(plan.orders, claims, ledger), ledger, await provider.traffic(), seconds, found)


async def board_saga(board: Board, tools: Tools, order: str) -> None:
    # A refusal rolls the task back, and an outcome that needs a person suspends it. Both are judged afterwards.
    with suppress(EffectFailed, EffectPending):
        async with board.task(order) as task:
            for kind, cents in STEPS:
                args = {"order": order, "cents": cents}
                await task.call(getattr(tools, kind), args, key=f"{kind}:{order}", wait=PATIENCE)


async def come_to_rest(board: Board, provider: Provider) -> None:
    """Until nothing can move without a person. Whatever is still moving after `PATIENCE` fails the audit."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        owed = await board.obligations()
        asked = {each.task for each in owed if each.state == "escalated"}
        idle = all(each.task in asked and each.state != "running" for each in owed)
        if idle and not (await provider.traffic()).waiting:
            return
        await asyncio.sleep(0.1)


async def with_plain_retry(plan: Plan) -> Outcome:
    claims: dict[str, str] = {}
    async with running_service() as provider:
        await provider.misbehave(*plan.faults)

        async def saga(order: str) -> None:
            claims[order] = await plain_saga(provider, order)

        began = time.monotonic()
        await each_order(plan, saga)
        while (traffic := await provider.traffic()).waiting:
            await asyncio.sleep(0.1)
        ledger = await provider.ledger()
    return Outcome(endings(plan.orders, claims, ledger), ledger, traffic, time.monotonic() - began)


async def plain_saga(provider: Provider, order: str) -> str:
    """Retries what got no answer, undoes in reverse after a refusal, and tells a person when it gives up."""

    async def retry(call: Callable[[Request], Awaitable[object]], request: Request, *also: type[Exception]) -> bool:
        doubts: tuple[type[Exception], ...] = (TimeoutError, ConnectionError, *also)
        for _ in range(ATTEMPTS):
            with suppress(*doubts):
                await asyncio.wait_for(call(request), TIMEOUT)
                return True
        return False

    made: list[Request] = []
    try:
        for kind, cents in STEPS:
            request = Request(kind, order, f"{kind}:{order}", cents=cents)
            if not await retry(provider.make, request):
                return LISTED
            made.append(request)
    except Refused:
        for request in reversed(made):
            if not await retry(provider.undo, request, Refused):
                return LISTED
        return UNDONE
    return COMPLETED


def column(outcome: Outcome) -> dict[str, str]:
    counts, twice, traffic = Counter(outcome.endings.values()), repeats(outcome.ledger), outcome.traffic
    return {
        **{ending: f"{counts[ending]:,}" for ending in (COMPLETED, UNDONE, LISTED, WRONG)},
        "double charges": f"{sum(line.kind == 'payment' for line in twice):,}",
        "double bookings and emails": f"{sum(line.kind != 'payment' for line in twice):,}",
        "calls to the service": f"{traffic.requests:,}",
        "calls struck by a fault": f"{traffic.faulted / max(traffic.requests, 1):.1%}",
        "seconds": f"{outcome.seconds:.1f}",
    }


def report(plan: Plan, ours: Outcome, plain: Outcome) -> int:
    print(f"{plan.sagas:,} sagas, {plan.share:.0%} of calls struck, seed {plan.seed}, {plan.concurrency} at a time\n")
    print(f"{'':<28}{'Epochboard':>12}{'plain retry':>14}")
    for (name, left), right in zip(column(ours).items(), column(plain).values(), strict=True):
        print(f"{name:<28}{left:>12}{right:>14}")
    wrong = [f"{order}: not {COMPLETED}, {UNDONE} or {LISTED}" for order, end in ours.endings.items() if end == WRONG]
    if problems := [*ours.discrepancies, *wrong]:
        print(f"\nFAILED, with {len(problems):,} problems:", *problems[:20], sep="\n  ")
        return 1
    print(f"\nThe board's account equals the ledger, in all {len(ours.ledger):,} lines.")
    return 0


async def soak(plan: Plan) -> int:
    with tempfile.TemporaryDirectory(prefix="epochboard-") as folder:
        async with embedded(folder) as server:
            ours = await with_epochboard(plan, server.url)
    return report(plan, ours, await with_plain_retry(plan))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--sagas", type=int, default=1000, help="how many")
    parser.add_argument("--share", type=float, default=0.3, help="of calls that a fault strikes")
    parser.add_argument("--seed", type=int, default=1, help="of the faults")
    parser.add_argument("--concurrency", type=int, default=64, help="sagas at a time")
    plan = Plan(**vars(parser.parse_args()))
    if plan.sagas < 1 or plan.concurrency < 1 or not 0 <= plan.share <= 1:
        parser.error("--sagas and --concurrency are at least 1, and --share is from 0 to 1")
    # A worker warns of each handler that raises, and here thousands are meant to.
    logging.getLogger("epochboard.client").setLevel(logging.ERROR)
    return asyncio.run(soak(plan))


if __name__ == "__main__":
    sys.exit(main())
