"""The slips of an operator who restores into a cluster."""

from epochboard.client import connect
from tests.cli.support import run


async def test_a_restore_without_replicas_leaves_the_servers_able_to_start(cluster, tmp_path):
    async with connect(cluster.path, "me", "source") as board:
        await board.put("kept", 1)
    await run("backup", tmp_path / "backup", "--data", cluster.path, "--board", "source")
    restore = ("restore", tmp_path / "backup", "--board", "copy", "--nats")

    said = " ".join((await run(*restore, cluster.nodes.url("operator"), code=1)).err.split())
    assert "the writer's URL" in said and "Add that subject" not in said

    await run(*restore, cluster.nodes.url("writer"))
    await cluster.add_server()
    async with connect(cluster.path, "me", "copy") as board:
        assert await board.scan() == {"kept": 1}
