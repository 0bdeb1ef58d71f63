"""Acting from the page, in Chromium: each act reaches the board, with who and why."""

import pytest
from playwright.async_api import expect

from epochboard.client import board_task, board_tool
from epochboard.ops.page.app import open_page
from epochboard.schemas.reports import Events, Tail
from tests.ops.cli.support import run
from tests.ops.page import scenes
from tests.support.waiting import until


async def confirm(tab, why, who=None):
    dialog = tab.locator("dialog")
    if who:
        await dialog.get_by_label("Who").fill(who)
    await dialog.get_by_label("Why").fill(why)
    await dialog.locator("button:not([type])").click()


async def act(tab, label, why, who=None):
    await tab.get_by_role("button", name=label, exact=True).click()
    await confirm(tab, why, who)
    await expect(tab.locator("dialog")).to_have_count(0)


async def recorded(board, who, why):
    events = (await board._link.call(Tail(agents=(who,)), Events)).events
    return any(why in getattr(each.event, "reason", "") for each in events)


async def test_an_approval_arrives_live_and_shows_its_exact_arguments_basis_and_taint(tab, link, board, join, world):
    calls, _ = world
    await tab.goto(link)
    await expect(tab.get_by_text("Nothing needs a person")).to_be_visible()
    cents = 2**53 + 1
    await scenes.ask_for_refund(await join("support"), cents=cents)
    card = tab.locator(".need")
    for shown in (f'"cents": {cents}', "pages/returns read at #", "tainted the retrieved entry", "129 usd"):
        await expect(card).to_contain_text(shown)
    assert await tab.title() == f"(1) {board.name} · Epochboard"

    await tab.get_by_role("button", name="Approve").click()
    await expect(tab.locator("dialog")).to_contain_text(str(cents))
    await confirm(tab, "it is mine", who="support")
    await expect(tab.locator("dialog .trouble")).to_contain_text("another must decide it")
    assert not calls

    await confirm(tab, "checked the order", who="erin")
    await expect(tab.get_by_text("Nothing needs a person")).to_be_visible()
    assert await until(lambda: calls) == [("refund", "1042", cents)]
    assert await recorded(board, "erin", "checked the order")


async def test_denying_an_approval_drops_its_effect(tab, link, board, join, world):
    await scenes.ask_for_refund(await join("support"))
    await tab.goto(link)
    await act(tab, "Deny", "the page is injected")
    assert [each.state for each in await board.effects()] == ["dropped"]
    assert await recorded(board, "dana", "the page is injected")


async def test_an_issued_credential_acts_only_in_its_own_name(tab, server, board, join, world):
    await scenes.ask_for_refund(await join("support"))
    added = await run("agent", "add", "erin", "--operator", "--url", server.url, "--board", board.name, "--json")
    async with open_page(added.json["url"], who="dana") as link:
        await tab.goto(link)
        await tab.get_by_role("button", name="Approve").click()
        await expect(tab.get_by_label("Who")).not_to_be_editable()
        await confirm(tab, "checked")
        await expect(tab.locator("dialog")).to_have_count(0)
    assert await recorded(board, "erin", "checked")


async def test_resolving_hands_the_task_its_result(tab, link, board, join, world):
    await scenes.lose_a_reply(await join("cashier"))
    await tab.goto(link)
    await expect(tab.locator(".need")).to_contain_text("COMMIT_UNKNOWN")
    await tab.get_by_role("button", name="It happened").click()
    await confirm(tab, "on the statement")
    await expect(tab.locator("input[name=result]:invalid")).to_be_focused()
    await tab.get_by_label("What it returned").fill("ch_1")
    await confirm(tab, "on the statement")
    await expect(tab.locator("dialog .trouble")).to_contain_text("not JSON")
    await tab.get_by_label("What it returned").fill('{"charge": "ch_1"}')
    await confirm(tab, "on the statement")
    await expect(tab.get_by_text("Nothing needs a person")).to_be_visible()
    [effect] = await board.effects()
    assert (effect.state, effect.result) == ("done", {"charge": "ch_1"})
    assert await recorded(board, "dana", "on the statement")


async def test_resolving_from_a_tasks_explain(tab, link, board, join, world):
    await scenes.lose_a_reply(await join("cashier"))
    await tab.goto(f"{link}&view=tasks")
    await tab.get_by_role("link", name="order-1043").click()
    for shown in ("Bill order 1043", "COMMIT_UNKNOWN", "retry blocked", "orders/1043", "0.31 usd"):
        await expect(tab.locator("#view")).to_contain_text(shown)
    await act(tab, "It did not happen", "not on the statement")
    assert [each.state for each in await board.effects()] == ["failed"]
    await expect(tab.locator("#view")).not_to_contain_text("retry blocked")


async def test_a_dialog_that_was_open_during_anothers_decision_says_who_made_it(tab, link, board, join, world):
    calls, desk = world
    desk["open"] = False
    await scenes.book_on_a_wrong_fact(await join("travel"), board)
    await tab.goto(link)
    await act(tab, "Undo", "wrong city")
    await expect(tab.get_by_text("Undo is stuck")).to_be_visible()
    [stuck] = await until(lambda: board.obligations("escalated"))
    await tab.get_by_role("button", name="Waive", exact=True).click()
    await (await join("erin")).retry(stuck.id, "the desk opens soon", expect=stuck.version)
    await until(lambda: board.obligations("escalated"))
    await confirm(tab, "let it be")
    await expect(tab.locator("dialog .trouble")).to_contain_text("retried by erin")
    await expect(tab.locator("dialog button:not([type])")).to_be_disabled()
    assert [each.id for each in await board.obligations("escalated")] == [stuck.id] and not calls


async def test_a_rollback_does_not_override_a_keep_made_meanwhile(tab, link, board, join, world):
    await scenes.book_on_a_wrong_fact(await join("travel"), board)
    await tab.goto(link)
    await tab.get_by_role("button", name="Cancel and roll back").click()
    await expect(tab.locator("dialog")).to_contain_text("This reaches")
    await (await join("erin")).cancel("trip-Oslo")
    await confirm(tab, "given up")
    await expect(tab.locator("dialog .trouble")).to_contain_text("erin already cancelled task 'trip-Oslo' and kept")
    assert [each.state for each in await board.effects()] == ["done"]


async def test_undo_then_retry_when_it_is_stuck(tab, link, board, join, world):
    calls, desk = world
    desk["open"] = False
    await scenes.book_on_a_wrong_fact(await join("travel"), board)
    await tab.goto(link)
    await act(tab, "Undo", "wrong city")
    await expect(tab.get_by_text("Undo is stuck")).to_be_visible()
    desk["open"] = True
    await act(tab, "Retry", "the desk is open")
    assert await until(lambda: calls) == [("unbook", "Oslo")]
    assert await recorded(board, "dana", "wrong city") and await recorded(board, "dana", "the desk is open")


@pytest.mark.parametrize("cancel", ["Cancel and keep", "Cancel and roll back"])
async def test_waive_and_cancel(tab, link, board, join, world, cancel):
    await scenes.book_on_a_wrong_fact(await join("travel"), board)
    await tab.goto(link)
    await act(tab, "Waive", "we go anyway")
    assert [each.state for each in await board.obligations(all=True)] == ["waived"]
    assert await recorded(board, "dana", "we go anyway")
    await act(tab, cancel, "given up")
    assert [each.state for each in await board.tasks()] == ["cancelled"]


async def test_a_retraction_does_only_the_reach_that_was_shown(tab, link, board):
    fact = await scenes.write(board, "fact", 1)
    draft = await scenes.write(board, "draft", 2, "fact")
    await scenes.write(board, "other", 3)
    await tab.goto(f"{link}&view=graph")
    await expect(tab.locator(f'.edge.write-read[data-source="{fact}"][data-target="{draft}"]')).to_have_count(1)
    await tab.locator(f'[data-epoch="{fact}"]').click()
    await tab.get_by_role("button", name="Show a retraction's reach").click()
    await expect(tab.locator(".node.reached")).to_have_count(2)
    await tab.get_by_role("button", name="Retract", exact=True).click()
    await expect(tab.locator("dialog")).to_contain_text("2 commits and 2 keys")

    await scenes.write(board, "late", 4, "draft")
    await confirm(tab, "it was wrong")
    await expect(tab.locator("dialog")).to_contain_text("3 commits and 3 keys")
    await expect(tab.locator("dialog .trouble")).to_contain_text("nothing was done")
    assert len(await board.scan()) == 4

    await confirm(tab, "it was wrong")
    await expect(tab.locator(".node.retracted")).to_have_count(3)
    assert await board.scan() == {"other": 3}
    assert await recorded(board, "dana", "it was wrong")


async def test_a_task_tells_who_acted_and_no_longer_waits_for_an_effect_that_ran(tab, link, board, join, world):
    await scenes.ask_for_refund(await join("support"), goal="Answer\nthe ticket")
    await board.approve((await board.approvals())[0].id, "checked the order", by="erin")
    await until(lambda: board.effects("done"))
    await tab.goto(f"{link}&view=tasks")
    assert await tab.locator('td[data-label="Goal"]').text_content() == "Answer↵\nthe ticket"
    await tab.get_by_role("link", name="ticket-1042").click()
    await expect(tab.locator("#view")).to_contain_text("None of its effects is pending")
    await expect(tab.locator("tr", has_text="checked the order")).to_contain_text("for erin")
    await act(tab, "Cancel and keep", "answered by hand")
    await expect(tab.locator("#view")).to_contain_text("dana, who kept its work")


async def test_a_reach_names_each_call_and_does_not_promise_to_undo_an_unknown_one(tab, link, join, world):
    await scenes.lose_a_reply(await join("cashier"))
    await tab.goto(f"{link}&view=task&task=order-1043")
    await tab.get_by_role("button", name="Cancel and roll back").click()
    for shown in ("charge", '"cents":4500', "Nobody knows whether it happened"):
        await expect(tab.locator(".reach tbody")).to_contain_text(shown)


async def test_waiving_a_failed_started_task_says_that_it_cancels_it(tab, link, board):
    @board_task(attempts=1)
    async def trip(task):
        raise KeyError("passport")

    async with board.worker(trip, drain=0):
        await board.start(trip, id="trip")
        await until(lambda: board.obligations("escalated"))
    for route in ("view=attention", "view=status", "view=task&task=trip"):
        await tab.goto("about:blank")
        await tab.goto(f"{link}&{route}")
        await tab.get_by_role("button", name="Waive").click()
        for shown in ("a started task is cancelled", "KeyError"):
            await expect(tab.locator("dialog")).to_contain_text(shown)
    await confirm(tab, "given up")
    await expect(tab.locator("h1")).to_contain_text("cancelled")


async def test_retrying_an_overdue_call_says_that_it_leaves_now(tab, link, board, join):
    calls = []

    @board_tool
    async def send(ctx):
        calls.append("sent")

    await board.configure(patience=0.1)
    async with board.worker(send, drain=0), (await join("writer")).task("draft") as task:
        await task.call_on_success("send", {})
        await tab.goto(link)
        await expect(tab.locator(".need")).to_contain_text("Call is overdue")
        await tab.get_by_role("button", name="Retry").click()
        await expect(tab.locator("dialog")).to_contain_text("may leave now")
        assert not calls
        await confirm(tab, "it cannot wait")
        await until(lambda: calls)
