from epochboard.client import connect
from epochboard.client.connection.link import open_link
from epochboard.schemas.reports import Events, Tail
from epochboard.server.options import Options
from epochboard.server.service import running
from tests.ops.cli.support import run
from tests.support.waiting import until


def drowsy(folder):
    """A server whose boards sleep as soon as their clients are quiet."""
    return running(folder, Options(sleep_after=0.1))


async def all_asleep(server):
    await until(lambda: not server.census().loaded)


async def put(target, board, key="k", value=1, **options):
    async with connect(target, "writer", board) as connected, connected.turn() as tx:
        tx.put(key, value, **options)


async def get(target, board, key="k"):
    async with connect(target, "reader", board) as connected:
        return await connected.get(key)


async def listed(folder):
    return {each["name"]: each for each in (await run("board", "list", "--data", folder, "--json")).json}


async def logged(target, board, kind):
    async with open_link(target, board=board, session=False) as link:
        return [each for each in (await link.call(Tail(), Events)).events if isinstance(each.event, kind)]
