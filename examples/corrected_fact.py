"""A fact is corrected, all that was derived from it turns stale, and a scripted watcher rebuilds it."""

from epochboard.client import Board, CausalCascade, Turn, connect
from support.local import run_locally


async def summarize(tx: Turn) -> None:
    facts = await tx.scan("facts/")
    tx.derive("derived/summary", f"{facts['facts/guest']} is allergic to {facts['facts/allergy']}.")


async def plan(tx: Turn) -> None:
    tx.derive("derived/plan", f"Tell the kitchen: {await tx.get('derived/summary')}")


RECIPES = {"derived/summary": summarize, "derived/plan": plan}


async def rebuild(board: Board, start: int) -> list[str]:
    """Stale entries are announced sources first. A service would keep watching, with a `cursor`."""
    rebuilt = []
    async with board.watch("derived/", start=start) as changes:
        async for change in changes:
            if change.kind == "stale":
                await board.run(RECIPES[change.key], cause=change)
                rebuilt.append(change.key)
                if not await board.scan("derived/", stale=True):
                    break
    return rebuilt


async def main(target: str) -> tuple[list[str], str]:
    async with (
        connect(target, agent="host", board="corrected-fact") as host,
        connect(target, agent="watcher", board="corrected-fact") as watcher,
    ):
        await host.put("facts/guest", "Ada", origin="user")
        await host.put("facts/allergy", "peanuts", origin="user")
        for recipe in RECIPES.values():
            await watcher.run(recipe)
        print(f"The plan: {await host.get('derived/plan')}")

        corrected = await host.put("facts/allergy", "sesame", origin="user")
        print(f"The allergy is corrected. Stale at once: {list(await host.scan('derived/', stale=True))}")
        try:
            await host.run(lambda tx: tx.get("derived/plan"))
        except CausalCascade as refusal:
            print(f"A turn that reads the plan is stopped before it generates: {refusal}")

        rebuilt = await rebuild(watcher, corrected)
        fresh: str = await host.run(lambda tx: tx.get("derived/plan"))
        print(f"The watcher rebuilt {rebuilt}.\nThe plan: {fresh}")
        return rebuilt, fresh


if __name__ == "__main__":
    run_locally(main)
