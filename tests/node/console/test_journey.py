"""From an empty node to an auditor's file, with no command after `serve`: in two browsers, and over TLS."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from lifelines.datasets import load_gbsg2
from playwright.sync_api import expect

import syftnode as sy
from tests.node.console.pages import button, confirm, visit
from tests.support import cli, eventually, site


def host(page, table):
    button(page.get_by_role("region", name="First steps"), "Upload a file").click()
    page.get_by_label("Choose a file").set_input_files(table)
    expect(page.get_by_role("row").filter(has_text="tgrade")).to_contain_text("the levels I, II, III")
    page.get_by_label("Type of pnodes").select_option("drop")
    page.get_by_label("Name", exact=True).fill("trial")
    button(page, "Host the dataset").click()
    button(page, "Open the dataset").click()


def invite(page, name, role):
    page.get_by_role("radio", name=role).check()
    page.get_by_role("textbox", name="Name").fill(name)
    button(page, "Invite").click()
    return page.get_by_label(f"The link for {name}").input_value()


def open_request(page, words):
    page.get_by_role("list", name="Requests").get_by_role("link", name=re.compile(words)).click()
    return page.get_by_role("article")


def approve(page, *said):
    button(page.get_by_role("article"), "Approve").click()
    for words in said:
        expect(page.get_by_role("dialog")).to_contain_text(words)
    confirm(page, "Approve")


def saved(page, browser):
    """The file that has been downloaded whole, if one has. Firefox tells its driver of none that a page has made."""
    page.wait_for_timeout(50)
    files = list(browser.downloads.iterdir())
    return len(files) == 1 and files[0].suffix not in (".part", ".crdownload") and files[0].stat().st_size and files[0]


@pytest.mark.parametrize(
    ("browser", "options"),
    [("chromium", ()), ("chromium", ("--tls",)), ("firefox", ())],
    indirect=["browser"],
    ids=["chromium", "tls", "firefox"],
)
def test_a_study_from_an_empty_node_to_its_signed_record(browser, page, options, tmp_path):
    trial = load_gbsg2()
    trial.to_csv(tmp_path / "gbsg2.csv", index=False)
    with site(tmp_path / "state", *options) as node, ThreadPoolExecutor() as pool:
        page.goto(address := node.run("link", "--console"))
        assert address.startswith("https:") == bool(options)
        host(page, tmp_path / "gbsg2.csv")
        visit(page, "Requests")
        button(page, "Invite somebody").click()
        link, stewards_address = invite(page, "Ada", "User"), invite(page, "Grace", "Steward")
        visit(page, "Requests")
        expect(page.get_by_role("region", name="First steps")).to_have_count(0)
        button(page, "Lock").click()
        page.goto(stewards_address)
        expect(page.get_by_text("Grace, steward")).to_be_visible()

        with sy.connect(link) as ada:
            study = sy.Study(ada, "Hormone therapy", purpose="Does it delay relapse?", datasets=["trial"])
            expect(open_request(page, "Hormone therapy")).to_contain_text("Does it delay relapse?")
            approve(page, "Hormone therapy", "Ada")
            table = study.wait(60).table("trial", approval_timeout=120)
            assert "pnodes" not in table.schema.index
            assert table.count() == len(trial)

            count = pool.submit(table.where("age == 21").count)
            expect(open_request(page, "age == 21")).to_contain_text("fewer than 5 people")
            approve(page, "fewer than 5 people")
            assert count.result(60) == (trial.age == 21).sum()

            rows = ada.datasets["trial"]
            is_youngest = rows["age"] == 21
            request = ((rows["tsize"] * is_youngest).sum() / is_youngest.sum()).request("The mean size of tumours")
            article = open_request(page, "The mean size")
            approve(page, "The mean size")
            expect(page.get_by_role("list", name="Requests")).to_contain_text(re.compile("held.*The mean size"))
            open_request(page, "held.*The mean size")
            expect(article).to_contain_text("depends on only one person in trial")
            button(article, "Deny").click()
            confirm(page, "Deny")
            with pytest.raises(sy.RequestDeniedError):
                request.result(60)

        visit(page, "Releases")
        page.get_by_label("User", exact=True).select_option("Ada")
        expect(page.locator("td[data-title='What left']")).to_have_count(2)
        button(page, "Export CSV").click()
        export = shutil.copy(eventually(lambda: saved(page, browser)), tmp_path / "record.csv")
        key = node.run("identity")

    record = pd.read_csv(export).sort_values("time", kind="stable")
    assert (set(record.user), set(record.dataset), len(record)) == ({"Ada"}, {"trial"}, 2)
    assert record.what.str.contains("age == 21").sum() == 1
    assert all("Grace" in " ".join(map(str, row)) for row in record.itertuples())
    assert cli("audit", "--verify", export, "--identity", key, "--json")["releases"] == "2"
