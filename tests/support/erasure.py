"""A customer whose name is in every place that can hold user data, and a search of the disks for that name."""

import random
import re
from contextlib import suppress

from bench.disks import search
from epochboard.client import DidNotHappen, EffectFailed, board_tool

MARK = "Zq7-Kim-Okafor-Zq7"
OTHER = "Xw3-Lee-Marsh-Xw3"


def tools(paid):
    @board_tool
    async def charge(ctx, name: str):
        if name.startswith("declined"):
            raise DidNotHappen(f"the card of {name}")
        paid.append(name)
        await ctx.alias(f"receipt of {name}")
        return {"receipt": name}

    @charge.undo
    async def _(ctx):
        paid.remove(ctx.args["name"])

    return charge


async def serve_customer(board, charge, name, number):
    """Returns the epoch of the commit that wrote the profile."""

    async def draft(tx):
        tx.put(f"profile/{number}", {"name": name})
        tx.put(f"scan/{number}", f"{name} " + random.Random(number).randbytes(100_000).hex() + name)
        tx.append("visitors", name)
        tx.increment("visits")
        return f"Dear {name}"

    async def summarize(tx):
        tx.derive(f"summary/{number}", f"About {(await tx.get(f'profile/{number}'))['name']}")

    async with board.task(f"order-{number}", goal=f"Serve {name}", subject=f"user:{number}") as task:
        await task.run("draft", draft)
        with suppress(EffectFailed):
            async with task.child(f'card-{number}","state":"é') as child:
                await child.call(charge, {"name": f"declined {name}"})
        await task.call(charge, {"name": name}, key=f"invoice:{name}")
    await board.run(summarize)
    return (await board.entry(f"profile/{number}")).epoch


def holders(text, *paths):
    return [file for file, _ in search(re.escape(text), *paths)]
