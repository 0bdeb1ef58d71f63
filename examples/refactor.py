"""Four scripted agents refactor one git repository: unguarded, with file footprints, and one after another.

One task changes a constructor and removes an attribute. Three then update its callers in parallel: two edit the same
fixture, and the third, which read the class before it changed, relies on the removed attribute. A pause stands in for
each generation, and a repair costs a whole generation again.
"""

import asyncio
import re
import secrets
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from epochboard.client import Board, Turn, connect
from epochboard.client.files import Files
from support import shop
from support.local import run_locally

Think = Callable[[], Awaitable[object]]


@dataclass
class PlainFiles:
    """What agents have without Epochboard."""

    root: Path

    async def read(self, path: str) -> str:
        return (self.root / path).read_text()

    def write(self, path: str, text: str) -> None:
        (self.root / path).write_text(text)


def with_contacts(code: str) -> str:
    return re.sub(r"email=(.+)\)$", r'contacts={"email": \1})', code, flags=re.MULTILINE)


async def constructor(files: Files | PlainFiles, think: Think) -> None:
    code = await files.read("shop/customer.py")
    await think()
    files.write("shop/customer.py", code.replace("email", "contacts"))


async def caller(area: str, files: Files | PlainFiles, think: Think) -> None:
    code, fixtures = await files.read(f"shop/{area}.py"), await files.read("tests/fixtures.py")
    await think()
    files.write(f"shop/{area}.py", with_contacts(code))
    files.write("tests/fixtures.py", re.sub(rf"def {area}_.*\n.*", lambda own: with_contacts(own[0]), fixtures))


async def receipts(files: Files | PlainFiles, think: Think) -> None:
    customer, code = await files.read("shop/customer.py"), await files.read("shop/receipts.py")
    await think()
    address = "customer.email" if "self.email" in customer else "customer.contacts['email']"
    files.write("shop/receipts.py", with_contacts(code).replace("customer.email", address))


AGENTS: dict[str, Callable[[Files | PlainFiles, Think], Awaitable[None]]] = {
    "constructor": constructor,
    "billing": partial(caller, "billing"),
    "shipping": partial(caller, "shipping"),
    "receipts": receipts,
}


@dataclass
class Outcome:
    completed: int = 0
    generations: int = 0
    seconds: float = 0.0
    conflicts: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)


async def refactor(board: Board, root: Path, generation: float, *, guarded: bool, parallel: bool) -> Outcome:
    outcome, run = Outcome(), secrets.token_hex(4)

    async def work(name: str, *overlaps: asyncio.Barrier) -> None:
        waits = list(overlaps)

        async def think() -> None:
            # The barriers make the agents overlap in the same way on every run.
            while waits:
                await waits.pop(0).wait()
            outcome.generations += 1
            await asyncio.sleep(generation)

        async def turn(tx: Turn) -> None:
            if tx.conflict:
                outcome.conflicts += [change.resource.removeprefix(f"file:{root}/") for change in tx.conflict.changes]
            await AGENTS[name](tx.files(root) if guarded else PlainFiles(root), think)

        async with board.task(f"{run}/{name}") as task:
            await task.run("edit", turn)

    await shop.create(root)
    began = time.perf_counter()
    if parallel:
        class_read, callers_read = asyncio.Barrier(2), asyncio.Barrier(3)
        async with asyncio.TaskGroup() as group:
            group.create_task(work("receipts", class_read, callers_read))
            await work("constructor", class_read)
            group.create_task(work("billing", callers_read))
            group.create_task(work("shipping", callers_read))
    else:
        for name in AGENTS:
            await work(name)
    outcome.seconds = time.perf_counter() - began
    outcome.completed = len(await board.tasks(state="completed", prefix=run))
    outcome.changed, outcome.failing = await shop.changed_files(root), await shop.failing_tests(root)
    return outcome


async def main(target: str, generation: float = 1.0) -> dict[str, Outcome]:
    ways = {"unguarded": (False, True), "with footprints": (True, True), "one after another": (False, False)}
    outcomes = {}
    print(f"Four scripted agents; each generation is a pause of {generation:g} s.")
    with tempfile.TemporaryDirectory(prefix="refactor-") as folder:
        async with connect(target, agent="coder", board="refactor") as board:
            for way, (guarded, parallel) in ways.items():
                root = Path(folder).resolve() / way.replace(" ", "-")
                each = outcomes[way] = await refactor(board, root, generation, guarded=guarded, parallel=parallel)
                tests = f"tests FAIL ({', '.join(each.failing)})" if each.failing else "tests pass"
                print(f"{way:<18} {each.seconds:5.2f} s  {each.completed} tasks completed", end=", ")
                print(f"{each.generations} generations, {len(each.changed)} files changed, {tests}")
                for path in each.conflicts:
                    print(f"{'':<28}conflict caught and repaired: {path}")
    return outcomes


if __name__ == "__main__":
    run_locally(main)
