"""After an attempt of `run` has expired, a forget or an erasure does to the run what it would do to an open turn."""

import pytest

from epochboard.client import Forgotten, connect
from tests.server.core.authority.support import grant, issue
from tests.support.expiry import expire_turns


@pytest.mark.parametrize("own_commit", [False, True], ids=["run commits", "the function commits"])
async def test_a_forget_during_the_next_attempt_stops_its_commit(board, own_commit):
    await board.put("name", "Ada")
    kept = []

    async def write(tx):
        if kept:
            await board.forget("name")
        else:
            kept.append(await tx.get("name"))
            await expire_turns(board)
        tx.put("letter", kept)
        if own_commit:
            await tx.commit()

    with pytest.raises(Forgotten):
        await board.run(write)
    assert await board.get("letter") is None


async def test_a_value_that_a_conflict_showed_counts_as_read(board):
    attempts = []

    async def write(tx):
        attempts.append(tx.conflict and tx.conflict.changes[0].now)
        if len(attempts) == 1:
            await tx.get("name")
            await board.put("name", "Ada")
        elif len(attempts) == 2:
            await expire_turns(board)
            await board.forget("name")
        tx.put("letter", attempts)

    with pytest.raises(Forgotten):
        await board.run(write)
    assert attempts == [None, "Ada"]


async def test_a_forget_is_noticed_though_the_read_is_behind_the_horizon(board):
    await board.put("name", "Ada")

    async def write(tx):
        if await tx.get("name"):
            await expire_turns(board)
            await board.configure(retention=0)
            await board.compact()
            await board.configure(retention=3600)
            await board.forget("name")

    with pytest.raises(Forgotten):
        await board.run(write)


async def test_a_lost_grant_does_not_hide_the_forget_of_another_key(board):
    await board.put("a/name", "Ada")
    await board.put("b/other", 1)

    async def write(tx):
        if await tx.get("a/name"):
            await tx.get("b/other")
            await grant(board, "clerk", read=("a/",))
            await board.forget("a/name")

    async with connect(await issue(board, "clerk", read=("a/", "b/"))) as clerk:
        with pytest.raises(Forgotten):
            await clerk.run(write)


async def serve_ada(board):
    def visit(tx):
        tx.append("people/visitors", "Ada")
        tx.put("people/ada", "12 Elm Street")

    await board.run(visit, subject="ada")
    await board.run(lambda tx: tx.append("people/visitors", "Bo"))


def erasing_report(board):
    async def report(tx):
        if "people/ada" in (people := await tx.scan("people/")):
            await expire_turns(board)
            await board.erase(subject="ada")
        tx.put("report", people)

    return report


async def test_the_erasure_of_another_subject_only_costs_an_attempt(board):
    await serve_ada(board)
    async with board.task("reporting", subject="cy") as task:
        await task.run("report", erasing_report(board))
    assert await board.get("report") == {"people/visitors": ["Bo"]}


async def test_the_erasure_of_its_own_subject_ends_the_run(board):
    await serve_ada(board)
    with pytest.raises(Forgotten):
        await board.run(erasing_report(board), subject="ada")


async def test_an_old_derived_value_goes_with_its_source(board):
    async def summarise(tx):
        tx.derive("summary", f"About {await tx.get('name')}")

    async def write(tx):
        if await tx.get("summary") == "About Ada":
            await expire_turns(board)
            await board.put("summary", "Nothing")
            await board.forget("name")

    await board.put("name", "Ada")
    await board.run(summarise)
    with pytest.raises(Forgotten):
        await board.run(write)
