import asyncio
import random
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from epochboard.projections import reports
from epochboard.projections.store import ProjectionDamaged, Projections, Rows
from epochboard.projections.tables import parts
from epochboard.projections.writer import TABLES
from epochboard.schemas import events
from epochboard.schemas.batches import Position, Stored
from epochboard.schemas.footprints import Mark
from epochboard.schemas.refusals import Moved
from epochboard.schemas.reports import ListAgents, Tail
from tests.projections.support import OPERATOR, changed, commit, filler, forgot, put, task

SMALL = [table for table in TABLES if table not in parts.TABLES]
"""The tables that a log with no large value fills."""


def tamper(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def varied(log):
    rng = random.Random(3)
    for n in range(150):
        key = f"k{rng.randrange(9)}"
        log.add(
            commit(put(key, "value"), reads=(Mark(key, n + 1), Mark("k", n + 1, "prefix")), task="t", seconds=2),
            changed(task(f"t{n % 7}", goal=str(n))),
            events.Refused("bob", "turn", 1, "StaleGeneration", "no", (Moved(key, "key", 1, "ann"),), wasted=0.1),
            forgot(key) if n % 20 == 5 else events.Retracted("root", (1,), (n * 4 + 1,), (), "wrong"),
        )
    return log.batches


async def test_position_and_rows_survive_reopening(live, log):
    await live.apply(Rows(varied(log)))
    assert all([await live._file.writer.db.execute_fetchall(f"SELECT 1 FROM {table.name}") for table in SMALL])
    await live.close()
    again = await Projections.open(live.path)
    assert (again.position, again.archive.event(2)) == (log.position, log.logged[1])
    await again.discard()
    assert list(live.path.parent.iterdir()) == []


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.write_bytes(b"not a database" * 1000),
        lambda path: path.write_bytes(path.read_bytes()[:20_000]),
        lambda path: path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096),
        lambda path: tamper(path, "PRAGMA user_version = 1"),
        lambda path: tamper(path, "DROP TABLE links"),
        lambda path: tamper(path, "DELETE FROM position"),
    ],
)
async def test_a_damaged_or_foreign_file_starts_empty(live, log, harm):
    await live.apply(Rows(varied(log)))
    await live.close()
    harm(live.path)
    again = await Projections.open(live.path)
    assert again.position == Position()
    await again.apply(Rows(log.batches))
    await again.close()


async def test_damage_met_later_is_named_and_reset_mends_it(live, log):
    archive = live.archive
    await live.apply(Rows(log.add(commit(put("k")))))
    tamper(live.path, "UPDATE journal SET body = x'7b7b'")
    tamper(live.path, "UPDATE changes SET body = x'7b7b'")
    with pytest.raises(ProjectionDamaged):
        archive.event(1)
    with pytest.raises(ProjectionDamaged):
        await live.answer(Tail(), OPERATOR)
    with pytest.raises(ProjectionDamaged):
        await live.apply(Rows(log.add(forgot("k"))))
    await live.reset()
    assert (live.position, archive.event(1)) == (Position(), None)
    await live.apply(Rows(log.batches[:1]))
    assert archive.event(1) == log.logged[0]


async def test_a_gap_or_a_repeat_changes_nothing(live, log):
    first, _, third = (log.add(commit())[0] for _ in range(3))
    for batches in ([third], [first, third], [first, first]):
        with pytest.raises(ValueError, match="cannot follow"):
            await live.apply(Rows(batches))
    assert live.position == Position()
    await live.apply(Rows(log.batches))


async def test_a_full_disk_rolls_back_and_can_be_retried(live, aside, log):
    db = live._file.writer.db
    await db.execute_fetchall("PRAGMA max_page_count = 30")
    with pytest.raises(sqlite3.OperationalError, match="full"):
        await live.apply(Rows(varied(log)))
    assert (live.position, (await live.answer(Tail(), OPERATOR)).end) == (Position(), 0)
    await db.execute_fetchall("PRAGMA max_page_count = 100000")
    await live.apply(Rows(log.batches))
    await aside.apply(Rows(log.batches))
    assert await (await live.compare(aside)).differences() == []


async def test_a_cancelled_apply_still_moves_the_position(live, log):
    applying = asyncio.create_task(live.apply(Rows(log.add(*filler(5000)))))
    await asyncio.sleep(0)
    applying.cancel()
    await live.apply(Rows(log.add(commit())))
    assert live.position == log.position


async def test_content_depends_on_neither_grouping_nor_encoding(live, aside, log):
    for stored in varied(log):
        await live.apply(Rows([stored]))
    await aside.apply(Rows(msgspec.json.decode(msgspec.json.encode(log.batches), type=list[Stored])))
    comparison = await live.compare(aside)
    await live.apply(Rows(log.add(commit(put("k1")))))
    await aside.apply(Rows(log.batches[-1:] + log.add(commit())))
    assert await comparison.differences() == []


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (
            "UPDATE changes SET body = CAST(replace(body, 'value', 'other') AS BLOB) WHERE place >> 26 = 597",
            "changes: the row with epoch 597, index 0 differs from the replay",
        ),
        ("DELETE FROM journal WHERE epoch > 6", "journal: the row with epoch 7 is missing from the live projections"),
        ("INSERT INTO eras VALUES (9)", "eras: the row with era 9 is in the live projections but not in the replay"),
        ("UPDATE records SET state = 'x'", "records: the row with kind 'Task', id 't0' differs from the replay"),
    ],
)
async def test_a_difference_names_its_first_row(live, aside, log, statement, expected):
    await live.apply(Rows(varied(log)))
    await aside.apply(Rows(log.batches))
    tamper(live.path, statement)
    assert await (await live.compare(aside)).differences() == [expected]


@pytest.mark.parametrize("deleted", [False, True])
async def test_readers_carry_on_across_a_swap(live, aside, log, deleted):
    archive = live.archive
    await live.apply(Rows(varied(log)))
    await aside.apply(Rows(log.batches))
    if deleted:
        for each in live.path.parent.glob("live*"):
            each.unlink()
    comparison = await live.compare(aside)
    await aside.apply(Rows(log.add(commit())))
    swap = asyncio.create_task(live.replace_with(aside))
    while not swap.done():
        asked = [asyncio.create_task(live.answer(Tail(), OPERATOR)) for _ in range(5)]
        assert archive.event(2).epoch == 2
        assert all(len(page.events) >= 600 for page in await asyncio.gather(*asked))
    await swap
    assert bool(await comparison.differences()) == deleted
    assert (live.position, archive.event(601)) == (log.position, log.logged[-1])
    assert not list(live.path.parent.glob("aside*"))
    await live.apply(Rows(log.add(commit())))
    await live.close()
    again = await Projections.open(live.path)
    assert again.position == log.position
    await again.close()


@pytest.mark.skipif(sys.platform != "linux", reason="It looks into /proc.")
async def test_the_file_that_a_swap_replaced_is_freed_apart_from_it(live, aside, log):
    def held():
        return f"{live.path} (deleted)" in {str(each.resolve()) for each in Path("/proc/self/fd").iterdir()}

    await aside.apply(Rows(varied(log)))
    await live.replace_with(aside)
    await live.apply(Rows(log.add(commit())))
    assert held()
    await live.free_replaced()
    assert not held()
    beside = await Projections.open(live.path)
    assert beside.position == log.position
    await beside.close()


async def test_a_long_report_stalls_nothing_and_is_retried_after_a_swap(live, aside, log, monkeypatch):
    started = threading.Event()

    def endless_at_first(db, report, viewer):
        if not started.is_set():
            started.set()
            db.execute("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n")
        return "answered"

    monkeypatch.setitem(reports.ANSWERS, ListAgents, endless_at_first)
    asked = asyncio.create_task(live.answer(ListAgents(), OPERATOR))
    await asyncio.to_thread(started.wait)
    await live.apply(Rows(log.add(commit())))
    assert (await live.answer(Tail(), OPERATOR)).events == [live.archive.event(1)]
    await live.replace_with(aside)
    assert await asked == "answered"


async def test_values_stay_out_of_the_debug_log(live, log, caplog):
    caplog.set_level("DEBUG")
    await live.apply(Rows(log.add(commit(put("k", "card 4242")))))
    assert live.position.epoch
    assert "card 4242" not in caplog.text


def test_projections_left_open_let_the_process_exit(tmp_path):
    program = (
        "import asyncio, sys; from epochboard.projections.store import Projections;"
        "left_open = asyncio.run(Projections.open(sys.argv[1]))"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "open.sqlite"], check=True, timeout=30)
