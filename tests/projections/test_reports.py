import pytest
from msgspec.structs import replace

from epochboard.projections.reports import ANSWERS, tail
from epochboard.projections.store import Rows
from epochboard.schemas import events, records, reports
from epochboard.schemas.base import NULL
from epochboard.schemas.calls import CALLS
from epochboard.schemas.footprints import Claim, Mark
from epochboard.schemas.refusals import Moved, RefusalError
from epochboard.schemas.wire import Report
from tests.projections.support import OPERATOR, changed, commit, effect, filler, put, raw, task, viewer


async def pages(live, report, who=OPERATOR):
    found = [await live.answer(report, who)]
    while found[-1].next is not None:
        found.append(await live.answer(replace(report, after=found[-1].next), who))
    return [page.items for page in found]


async def ids(live, report, who=OPERATOR):
    items = [item for page in await pages(live, report, who) for item in page]
    return [
        item.id if isinstance(item, records.Record) else getattr(item, "approval", item.effect).id for item in items
    ]


async def tailed(live, **filters):
    report, epochs = reports.Tail(**filters), []
    while True:
        page = await live.answer(report, OPERATOR)
        epochs += [logged.epoch for logged in page.events]
        if page.after == (1 if report.backwards else page.end):
            return epochs
        report = replace(report, after=page.after)


def test_every_report_has_an_answer():
    assert set(ANSWERS) == {call for call in CALLS if issubclass(call, Report)}


@pytest.mark.parametrize("bounded", [False, True])
async def test_tail_filters_in_both_directions(live, log, monkeypatch, bounded):
    if bounded:
        monkeypatch.setattr(tail, "_MOST_SUMMARIES", 3)
        monkeypatch.setattr(tail, "_MOST_BLOCKS", 2)
    some = [
        events.WasRead("bob", "turn", 1, (Mark("notes/1", 1), Mark("file:a", 1, "outside")), task="t"),
        events.WasRead("bo", "turn", 1, (Mark("no", 1, "prefix"),)),
        events.Reserved("bob", "turn", 1, Claim(exclusive=("notes/2",))),
        events.Refused("ann", "turn", 1, "WriteConflict", "no", (Moved("plan", "key", 1, "bob"),)),
        commit(put("x/notes/1"), task="t"),
        changed(effect("e", 5, task="t"), "staged"),
        changed(records.Budget("task:t", {}), "funded"),
    ]
    for _ in range(9):
        await live.apply(Rows(log.add(*some, *filler(243))))
    await live.apply(Rows(log.add(*some)))
    for filters, offsets in [
        ({}, range(1, 251)),
        ({"agents": ("bo",)}, [2]),
        ({"agents": ("bob", "bo"), "kinds": ("read",)}, [1, 2]),
        ({"kinds": ("commit", "refusal")}, [4, 5]),
        ({"key": "notes/"}, [1, 2, 3]),
        ({"key": "p"}, [4]),
        ({"key": ""}, [1, 2, 3, 4, 5]),
        ({"key": "file:"}, []),
        ({"task": "t"}, [1, 5, 6, 7]),
        ({"task": "t", "key": "x"}, [5]),
    ]:
        expected = [n * 250 + offset for n in range(10) for offset in offsets if n * 250 + offset <= 2257]
        for limit in (7, 5000):
            assert await tailed(live, limit=limit, **filters) == expected
            assert await tailed(live, limit=limit, backwards=True, **filters) == expected[::-1]


async def test_history_pages_by_count_and_by_size(live, log):
    log.add(*(commit(put("k", n), put("k", n, "append")) for n in range(300)))
    log.add(events.Retracted("root", (2,), (2,), (), "wrong"), *[commit(put("big", "x" * 500_000))] * 3)
    await live.apply(Rows(log.batches))
    first, second = await pages(live, reports.KeyHistory("k"), viewer("ann", read=("k",)))
    assert [past.change for past in first + second] == live.archive.changes("k", 0, 999)
    assert (len(first), [past.retracted for past in first[:5]]) == (500, [0, 0, 301, 301, 0])
    assert [len(page) for page in await pages(live, reports.KeyHistory("big"))] == [1, 1, 1]


async def test_conflicts_are_summed_within_the_read_grants(live, log):
    a, b = Moved("a/1", "key", 1, "x"), Moved("b/1", "key", 1, "x")
    log.add(
        events.Refused("ann", "turn", 1, "StaleGeneration", "no", (a, b), wasted=2.0),
        events.Refused("bob", "turn", 1, "WriteConflict", "no", (b,), wasted=0.5),
        events.Refused("bob", "turn", 1, "CausalCycle", "no", wasted=1.0),
        commit(anomalies=(events.Anomaly("StaleGeneration", (b,)),)),
    )
    await live.apply(Rows(log.batches))
    on_a = reports.HotSpot("a/1", 1, 0, 2.0, {"StaleGeneration": 1}, ["ann"], 1)
    on_b = reports.HotSpot("b/1", 2, 1, 2.5, {"StaleGeneration": 2, "WriteConflict": 1}, ["ann", "bob"], 4)
    codes = {"StaleGeneration": 2, "WriteConflict": 1, "CausalCycle": 1}
    assert await live.answer(reports.ListConflicts(), OPERATOR) == reports.Conflicts(3, 1, 3.5, codes, [on_b, on_a])
    assert (await live.answer(reports.ListConflicts(limit=1), OPERATOR)).resources == [on_b]
    assert (await live.answer(reports.ListConflicts(since=2), OPERATOR)).refused == 1
    narrow = await live.answer(reports.ListConflicts(), viewer("ann", read=("a/",)))
    assert narrow == reports.Conflicts(1, 0, 2.0, {"StaleGeneration": 1}, [on_a])


async def test_tasks_are_listed_in_order_of_creation(live, log):
    names = [f"t{n}" for n in range(600, 0, -1)]
    await live.apply(
        Rows(log.add(*(changed(task(name)) for name in names), changed(task("b%", "bob", delegates=("an",)))))
    )
    await live.apply(Rows(log.add(changed(task("t600", state="failed"), "failed"))))
    assert await ids(live, reports.ListTasks(), viewer("ann")) == names
    assert await ids(live, reports.ListTasks(), viewer("an")) == ["b%"]
    assert await ids(live, reports.ListTasks(state="failed")) == ["t600"]
    assert await ids(live, reports.ListTasks(prefix="t60")) == ["t600", "t60"]


async def test_effects_and_what_hangs_on_them(live, log):
    done = effect("e1", 1, key="order", task="t", state="done", result_at=4)
    log.add(
        commit(arguments=(raw({"n": 0}), raw({"n": 1}))),
        changed(effect("e1", 1, key="order", task="t"), "staged"),
        changed(effect("e2", 1, 1, agent="bob", tool="mail", key="e1"), "staged", alias="order"),
        changed(done, "done", result=raw("paid"), alias="ref"),
        changed(records.Obligation("o1", "waiting", "undo", "why", 0.0, effect="e1", tool="pay")),
        changed(records.Obligation("o2", "settled", "undo", "why", 0.0, effect="e2", tool="mail")),
        changed(records.Approval("a1", "used", "e1", "pay", "ann", 0.0, 1.0), "used"),
        changed(records.Approval("a2", "pending", "e2", "mail", "bob", 0.0, 1.0), "asked"),
    )
    await live.apply(Rows(log.batches))
    [[first, second]] = await pages(live, reports.ListEffects())
    assert first == reports.EffectView(replace(done, version=4), raw({"n": 0}), raw("paid"))
    assert (second.args, second.result) == (raw({"n": 1}), NULL)
    for filters in ({"id": "e1"}, {"id": "order"}, {"id": "ref"}, {"task": "t"}, {"state": "done"}):
        assert await ids(live, reports.ListEffects(**filters)) == ["e1"]
    assert await ids(live, reports.ListEffects(id="none")) == []
    assert await ids(live, reports.ListEffects(), viewer("ann")) == ["e1"]
    assert await ids(live, reports.ListEffects(), viewer("cy", serve=("mail",))) == ["e2"]
    assert await ids(live, reports.ListObligations()) == ["o1"]
    assert await ids(live, reports.ListObligations(all=True), viewer("bob")) == ["o2"]
    assert await ids(live, reports.ListApprovals(), viewer("ann")) == []
    assert await ids(live, reports.ListApprovals(all=True), viewer("ann")) == ["a1"]
    [[view]] = await pages(live, reports.ListApprovals(), viewer("cy", approver=True))
    assert (view.approval.id, view.effect.id, view.args) == ("a2", "e2", raw({"n": 1}))


async def test_budgets_agents_and_tools(live, log):
    budgets = [records.Budget(id, {}) for id in ("account:a", "account:b", "task:t", "task:u")]
    tools = [records.Tool(name, records.Definition(name), "print", 1, "ann", removed=name == "z") for name in "xyz"]
    await live.apply(
        Rows(log.add(*map(changed, [task("t"), *budgets, *tools, records.Agent("ann", records.Grants())])))
    )
    assert await ids(live, reports.ListBudgets(), viewer("ann", accounts=("b",))) == ["account:b", "task:t"]
    assert await ids(live, reports.ListBudgets(), viewer("bob", accounts=("*",))) == ["account:a", "account:b"]
    assert await ids(live, reports.ListBudgets(prefix="task:")) == ["task:t", "task:u"]
    assert await ids(live, reports.ListRegistry()) == ["x", "y"]
    assert await ids(live, reports.ListRegistry(), viewer("ann", call=("y", "z"))) == ["y"]
    assert await ids(live, reports.ListAgents()) == ["ann"]


@pytest.mark.parametrize(
    ("report", "who", "code"),
    [
        (reports.Tail(), viewer("ann", read=("",)), "Forbidden"),
        (reports.ListAgents(), viewer("ann"), "Forbidden"),
        (reports.KeyHistory("b"), viewer("ann", read=("a",)), "Forbidden"),
        (reports.KeyHistory(""), OPERATOR, "InvalidInput"),
        (reports.KeyHistory("k", after="-1"), OPERATOR, "InvalidInput"),
        (reports.ListTasks(after="9" * 30), OPERATOR, "InvalidInput"),
        (reports.ListTasks(state="nope"), OPERATOR, "InvalidInput"),
        (reports.Tail(after=-1), OPERATOR, "InvalidInput"),
        (reports.Tail(limit=0), OPERATOR, "InvalidInput"),
        (reports.Tail(kinds=("nope",)), OPERATOR, "InvalidInput"),
        (reports.Tail(key="a\nb"), OPERATOR, "InvalidInput"),
        (reports.ListConflicts(since=1 << 63), OPERATOR, "InvalidInput"),
    ],
)
async def test_a_report_that_cannot_be_answered_is_refused_with_its_code(live, report, who, code):
    with pytest.raises(RefusalError) as raised:
        await live.answer(report, who)
    assert raised.value.refusal.code == code
