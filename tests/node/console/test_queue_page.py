"""Working through the queue, and stopping a job, in a browser."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from torch import nn

import syftnode as sy
from syftnode.node.approvals import decisions
from syftnode.node.state import StateFolder, jobs
from tests.node.console.clients import train
from tests.node.console.crowd import copies, numbered
from tests.node.console.pages import PHONE, button, confirm, console_of, visit
from tests.support import approving, eventually


def rows(page):
    return page.get_by_role("list", name="Requests").get_by_role("link")


def row(page, number):
    return rows(page).filter(has_text=f"task {number:03}")


def top(page, number):
    return row(page, number).bounding_box()["y"]


def reading(page, number):
    expect(page.get_by_role("article")).to_contain_text(f"task {number:03}")


def test_filters_survive_opening_a_reload_and_back(page, clinic, ada):
    numbered(clinic, ada, 30)
    page.goto(console_of(clinic.link))
    search = page.get_by_role("searchbox")
    button(page.get_by_role("group", name="Show"), re.compile("^All")).click()
    page.get_by_label("Filter by user").select_option(ada.name)
    page.get_by_label("Filter by dataset").select_option("ward")
    page.get_by_label("Filter by kind").select_option("Computation")
    search.press_sequentially("TASk")
    expect(rows(page)).to_have_count(30)  # Typing a k opened nothing, and the original is not among them.
    expect(page.get_by_role("article")).to_have_count(0)

    row(page, 12).click()
    page.keyboard.press("j")
    reading(page, 13)
    page.reload()
    expect(row(page, 13)).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_role("article")).to_have_count(0)
    expect(search).to_have_value("TASk")
    expect(page.get_by_label("Filter by user")).to_have_value(ada.name)
    expect(page.get_by_role("button", pressed=True)).to_contain_text("All")
    expect(rows(page)).to_have_count(30)

    page.get_by_label("Only held").check()
    button(page, "Clear the search and the filters").click()
    expect(search).to_have_value("")
    expect(rows(page).filter(has_text="the original").first).to_be_attached()


def test_rows_stay_where_they_are_and_keys_go_through_them(page, clinic, ada):
    ids = numbered(clinic, ada, 110)
    page.goto(console_of(clinic.link))
    row(page, 92).scroll_into_view_if_needed()
    place = top(page, 92)
    row(page, 92).click()
    reading(page, 92)
    copies(clinic, ids[0], [{"reason": "arrival 001"}, {"reason": "arrival 000"}])
    clinic.run("requests", "deny", ids[3], ids[94])
    expect(row(page, 94)).to_contain_text("denied")
    expect(button(page, "Show 2 new")).to_be_visible()
    assert top(page, 92) == place

    button(page.get_by_role("article"), "Deny").click()
    button(page.get_by_role("dialog"), "Cancel").press("j")
    confirm(page, "Deny")
    reading(page, 93)
    expect(row(page, 92)).to_contain_text("denied")
    assert top(page, 92) == place

    for number in range(95, 103):  # past the one that was denied, and past the first hundred
        expect(row(page, number)).to_be_attached()
        page.keyboard.press("j")
        reading(page, number)
    expect(row(page, 102)).to_be_in_viewport()
    page.keyboard.press("k")
    reading(page, 101)
    button(page, "Previous").click()
    reading(page, 100)

    button(page, "Show 2 new").click()
    expect(rows(page).first).to_contain_text("arrival 000")
    expect(rows(page).first).to_be_in_viewport()
    expect(row(page, 92)).to_have_count(0)


def test_an_arrival_waits_while_the_pointer_is_over_the_list(page, clinic, ada):
    numbered(clinic, ada, 2)
    page.goto(console_of(clinic.link))
    row(page, 0).hover()
    place = top(page, 0)
    numbered(clinic, ada, 1, "arrival")
    expect(button(page, "Show 1 new")).to_be_visible()
    assert top(page, 0) == place
    page.get_by_role("heading", level=1).hover()
    numbered(clinic, ada, 1, "another")
    expect(rows(page)).to_have_count(4)


def test_a_phone_comes_back_to_the_same_place(page, clinic, ada):
    numbered(clinic, ada, 40)
    page.set_viewport_size(PHONE)
    page.goto(console_of(clinic.link))
    row(page, 30).scroll_into_view_if_needed()
    place = top(page, 30)
    for go_back in (page.go_back, page.get_by_role("article").get_by_role("link", name="Requests").click):
        row(page, 30).click()
        reading(page, 30)
        expect(button(page, "Next")).to_be_in_viewport()
        go_back()
        expect(row(page, 30)).to_be_focused()
        assert top(page, 30) == place
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_several_are_decided_at_once(page, clinic, ada):
    ids = numbered(clinic, ada, 5)
    dialog = page.get_by_role("dialog")
    with contextlib.closing(StateFolder(clinic.state)) as state:
        decisions.hold(state, ids[0], ["It is about one person."])
        jobs.change(state, ids[1], "node", "measure", measured='[{"gravity": "grave", "text": "One row."}]')
        page.goto(console_of(clinic.link))
        expect(row(page, 0)).to_contain_text(re.compile("held.*grave.*1 warning"))
        page.get_by_role("checkbox", name="task 000").check()
        button(page, "Approve the ticked requests").click()
        expect(dialog).to_contain_text("None of these can be approved together")
        button(dialog, "Close").click()

        for number in (1, 2, 3):
            page.get_by_role("checkbox", name=f"task {number:03}").check()
        button(page, "Approve the ticked requests").click()
        expect(dialog.get_by_role("list", name="Left out")).to_contain_text(re.compile("000.*held.*001.*grave"))
        expect(dialog.get_by_role("list", name="To be approved")).to_contain_text(re.compile(f"{ids[2]}.*{ids[3]}"))
        jobs.change(state, ids[3], "node", "measure", measured='[{"gravity": "note", "text": "A late note."}]')
        expect(row(page, 3)).to_contain_text("1 warning")
        button(dialog, "Approve 2 requests").click()
        expect(dialog.get_by_role("alert")).to_contain_text("no longer as you were shown it")
        button(dialog, "Cancel").click()
        assert [jobs.get(state, each).status for each in ids] == ["pending"] * 5

        button(page, "Approve the ticked requests").click()
        expect(dialog).to_contain_text("A late note.")
        confirm(page, "Approve 2 requests")
        expect(page.get_by_text("2 ticked")).to_be_visible()
        button(page, "Deny the ticked requests").click()
        expect(dialog.get_by_role("listitem")).to_contain_text(["task 000", "task 001"])
        dialog.get_by_label("A note for each requester").fill("too few people")
        confirm(page, "Deny 2 requests")
        decided = [jobs.get(state, each) for each in ids]
    assert [each.decided_by for each in decided] == ["owner"] * 4 + [None]
    assert [each.note for each in decided if each.status == "denied"] == ["too few people"] * 2


def test_a_job_is_stopped_beside_its_curve(page, clinic, ada):
    page.goto(console_of(clinic.link))
    visit(page, "Training")
    job = page.get_by_role("article").filter(has_text=ada.name)
    with approving([clinic]), ThreadPoolExecutor() as pool:
        run = pool.submit(train, nn.Linear(5, 2), ada, "ward", 2000)
        expect(job.get_by_role("figure").first).to_be_visible()
        button(job, "Stop").click()
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"from {ada.name}.*Training on ward"))
        confirm(page, "Stop")
        with pytest.raises(sy.SyftError, match=r"denied|stopped"):
            run.result(60)
    expect(job.locator(".status")).to_have_text("stopped")
    expect(button(job, "Stop")).to_have_count(0)


def test_a_job_shows_from_its_approval_and_an_analysis_does_not(page, clinic, ada):
    table = sy.Table(ada, "ward", approval_timeout=0.1)
    for work in (table.count, lambda: sy.boost(table, "c0", ["c1"], n_estimators=1)):
        with pytest.raises(sy.RequestTimeoutError):
            work()
    page.goto(console_of(clinic.link))
    expect(rows(page).first).to_contain_text("Boosted trees on ward")
    visit(page, "Training")
    job = page.get_by_role("article").filter(has_text=ada.name)
    expect(job).to_have_count(0)
    with approving([clinic]) as seen:
        eventually(lambda: len(seen) == 2)
    expect(job).to_contain_text(re.compile("Boosted trees on ward.*0 steps answered.*has not"))
    button(job, "Stop").click()
    confirm(page, "Stop")
    expect(job.locator(".status")).to_have_text("stopped")
