"""The Releases and Audit log views, and their questions."""

import contextlib
import csv
import io

import pytest
from playwright.sync_api import expect

import syftnode as sy
from syftnode.node.state import StateFolder
from syftnode.protocol import limits
from tests.node.console.clients import owner_calls
from tests.node.console.pages import ESCAPED, HOSTILE, PHONE, button, console_of, visit
from tests.node.record.samples import add
from tests.owner_questions import om
from tests.support import site


def test_from_a_release_to_its_signed_export(page, clinic, ada, tmp_path):
    page.goto(console_of(clinic.link))
    visit(page, "Releases")
    page.get_by_label("User", exact=True).select_option(ada.name)
    expect(page.get_by_role("heading", name="No release matches")).to_be_visible()

    clinic.approve(ada.datasets["ward"].data.mean(0).request(HOSTILE))
    ada.datasets["ward"].count(epsilon=0.01)
    page.reload()
    what = page.locator("td[data-title='What left']")
    expect(what).to_contain_text(["A noised count of rows", ESCAPED[:100]])
    expect(page.locator("td[data-title='Who allowed it']")).to_have_text(
        ["Within the privacy budget", "Approved by the owner"]
    )
    for name in ("Export CSV", "Export report"):
        with page.expect_download() as download:
            button(page, name).click()
        download.value.save_as(path := tmp_path / download.value.suggested_filename)
        said = clinic.run("audit", "--verify", path, "--json")
        assert (said["releases"], said["filters"]) == ("2", f"user {ada.name}")
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page.get_by_label("Last day").fill("2020-01-01")
    expect(what).to_have_count(0)
    page.evaluate("location.hash = '#/releases?user=nobody'")
    expect(page.get_by_role("alert")).to_contain_text("knows no user 'nobody'")
    expect(page.locator(".empty, .record")).to_have_count(0)
    button(page, "Clear filters").click()
    expect(what.first).to_contain_text("A noised count")


def test_the_log_is_in_words_and_keeps_its_search(page, clinic, ada):
    clinic.approve(request := ada.datasets["ward"].data.mean(0).request("why"))
    page.goto(console_of(clinic.link))
    visit(page, "Audit log")
    page.get_by_role("searchbox").fill(f"downloaded {request.id}")
    page.reload()
    expect(page.locator("td[data-title=Action]")).to_have_text(["Downloaded a result"])


def test_a_long_record_comes_in_pages_and_pieces(page, tmp_path):
    with contextlib.closing(StateFolder(tmp_path / "state", create=True)) as state, state.transaction():
        for _ in range(4000):
            add(state, "2027-01-01T00:00:00Z")
    with site(tmp_path / "state") as node, owner_calls(node.run("invite", "Sam", "--steward")) as ask:
        assert len(ask(om.ListReleases(*[None] * 7, 10**6))["releases"]) == 200
        first = ask(om.ExportReleases(*[None] * 6, "csv"))
        second = ask(om.ExportReleases(*[None] * 6, "csv"))
        with pytest.raises(sy.ObjectNotFoundError, match="export the record again"):
            ask(om.ReadExport(first["id"], 0))
        assert len(ask(om.ReadExport(second["id"], 0))) == limits.CHUNK_BYTES < second["bytes"]

        page.goto(console_of(node.link))
        visit(page, "Releases")
        button(page, "Older").click()
        expect(button(page, "Newer")).to_be_enabled()
        expect(page.locator("tbody tr")).to_have_count(50)
        with page.expect_download() as download:
            button(page, "Export CSV").click()
        path = download.value.path()
        rows = csv.DictReader(io.StringIO(path.read_text("utf-8-sig")))
        assert [int(row["number"]) for row in rows] == list(range(1, 4001))
        assert "intact" in node.run("audit", "--verify", path)
