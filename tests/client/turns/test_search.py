"""Search by vector, through the public client."""

import asyncio
import base64
import math

import numpy
import pytest

from bench.disks import contents
from epochboard.client import CausalCascade, Forbidden, InvalidInput, StaleGeneration, connect
from epochboard.schemas.vectors import quantised
from tests.server.core.authority.support import issue

AGENTS = 16


def axis(number, leaning=0.0):
    return [1.0 if place == number else leaning * (place == AGENTS) for place in range(AGENTS + 1)]


def keys(hits):
    return [hit.key for hit in hits]


@pytest.mark.parametrize(("related", "memories"), [(True, 1), (False, AGENTS)])
async def test_agents_that_find_nothing_insert_one_fact_once_and_unrelated_facts_freely(board, related, memories):
    searched, all_have_searched = [], asyncio.Event()

    async def remember(number, tx):
        vector = axis(0, number / 100) if related else axis(number)
        hits = await tx.search("memories/", vector, k=3, min_score=0.9)
        searched.append(number)
        if len(searched) == AGENTS:
            all_have_searched.set()
        await all_have_searched.wait()
        if not hits:
            tx.put(f"memories/{number}", f"wording {number}", vector=vector)

    await asyncio.gather(*(board.run(lambda tx, number=number: remember(number, tx)) for number in range(AGENTS)))
    assert len(await board.scan("memories/")) == memories
    assert (await board.conflicts()).refused == AGENTS - memories


async def test_the_conflict_shows_the_new_hit_early_and_a_rebase_reads_it(board):
    async with board.turn() as tx:
        assert await tx.search("m/", axis(0), min_score=0.9) == []
        notice = asyncio.create_task(tx.until_stale())
        await board.put("m/far", "unrelated", vector=axis(1))
        await board.put("m/near", "Lives in Oslo", vector=axis(0, 0.1))
        conflict = await notice
        assert isinstance(conflict, StaleGeneration)
        assert [(each.resource, each.now) for each in conflict.changes] == [("m/near", "Lives in Oslo")]
        await tx.rebase()
        tx.put("seen", await tx.get("m/near"))
    assert await board.get("seen") == "Lives in Oslo"


async def test_a_turn_finds_its_own_puts_and_not_what_it_replaced(board):
    for number in range(4):
        await board.put(f"m/{number}", number, vector=numpy.array([4 - number, number], numpy.float32))
    async with board.turn() as tx:
        tx.delete("m/0")
        tx.put("m/1", "no vector")
        tx.put("m/own", "mine", vector=[[0, 1], [1, 0]])
        hits = await tx.search("m/", [1, 0], k=3)
    assert [(hit.key, hit.value) for hit in hits] == [("m/own", "mine"), ("m/2", 2), ("m/3", 3)]
    assert hits == await board.search("m/", [1, 0], k=3)
    assert [hit.score for hit in hits] == pytest.approx([1, math.sqrt(0.5), math.sqrt(0.1)], abs=0.005)


async def test_hits_are_parents_and_pass_on_taint_and_a_retraction_brings_a_vector_back(board):
    await board.put("m/fact", "old", vector=axis(1))
    wrong = await board.put("m/fact", "from a page", origin="retrieved", vector=axis(0))
    async with board.turn() as tx:
        tx.put("summary", keys(await tx.search("m/", axis(0))))
    assert (await board.entry("summary")).tainted
    with pytest.raises(CausalCascade):
        async with board.turn() as tx:
            await tx.search("m/", axis(0))
            await board.retract(wrong, "it was wrong")
    assert await board.get("summary") is None
    assert [hit.value for hit in await board.search("m/", axis(1), min_score=0.9)] == ["old"]


async def test_it_finds_only_what_the_agent_may_read_and_is_not_stale_or_forgotten(board, join):
    await board.put("source", 1)
    async with board.turn() as tx:
        tx.derive("m/ada/derived", await tx.get("source"), vector=axis(0))
        for key in ("m/ada/kept", "m/ada/forgotten", "m/bo/secret"):
            tx.put(key, 1, vector=axis(0))
    ada = await join("ada", await issue(board, "ada", read=["m/ada/"]))
    assert keys(await ada.search("m/", axis(0))) == ["m/ada/derived", "m/ada/forgotten", "m/ada/kept"]
    await board.put("source", 2)
    await board.forget("m/ada/forgotten", reason="asked")
    assert keys(await ada.search("m/", axis(0))) == ["m/ada/kept"]
    with pytest.raises(Forbidden):
        await ada.search("m/bo/", axis(0))


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        ([1, 2, 3], "3 dimensions, and .* have 2"),
        ([1, math.nan], "nan at position 1"),
        ([0, 0], "zeros"),
        ([], "has 0"),
        ("text", "list of numbers"),
        ([1, None], "list of numbers"),
    ],
)
async def test_a_bad_vector_is_refused_by_its_fault(board, vector, message):
    await board.put("m/1", 1, vector=[1, 0])
    await board.put("pictures/1", 1, vector=[1, 0, 0, 0])
    with pytest.raises(InvalidInput, match=message):
        await board.put("m/2", 2, vector=vector)
    with pytest.raises(InvalidInput, match=message):
        await board.search("m/", vector)


async def test_vectors_outlast_a_compaction_and_a_restart_and_erased_ones_leave_the_log(own_server):
    secret, asked = [0.31, -0.77, 0.52, 1.0] * 6, [-0.25, 0.5, 1.0, 0.125] * 6
    async with connect(own_server.folder, agent="operator") as board:
        await board.put("m/kept", 1, vector=[1] * 24)
        async with board.turn(subject="user:7") as tx:
            await tx.search("m/", asked)
            tx.put("m/secret", 2, vector=secret)
        assert all(logged(own_server.folder, vector) for vector in (secret, asked))
        await board.erase(subject="user:7", reason="asked")
        await board.configure(retention=0.001)
        await board.compact()
    await own_server.stop()
    await own_server.start()
    async with connect(own_server.folder, agent="operator") as board:
        assert keys(await board.search("m/", secret)) == ["m/kept"]
    assert not any(logged(own_server.folder, vector) for vector in (secret, asked))


def logged(folder, vector):
    forms = quantised(vector), base64.b64encode(quantised(vector))
    return any(form in data for _, data in contents(folder) for form in forms)
