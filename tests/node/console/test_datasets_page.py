"""Hosting and changing datasets, and adding peers, in the browser."""

import contextlib

import pytest
from playwright.sync_api import expect

from syftnode.node.state import StateFolder
from syftnode.node.state.users import OWNER
from tests.node.console.pages import button, confirm, console_of, visit
from tests.support import eventually, file_query, site


def export(rows):
    """It has no header, is in Windows-1252, and its days could be months."""
    lines = [
        f"P{at // 2:03};{40 + at % 9};{('Zürich', 'Genève')[at % 2]};0{1 + at % 9}/03/2024;{at % 2}\n" for at in rows
    ]
    return {"name": "Visits 2024.csv", "mimeType": "text/csv", "buffer": "".join(lines).encode("cp1252")}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with site(tmp_path_factory.mktemp("empty")) as running:
        yield running


def listed(node, name):
    return next((each for each in node.run("data", "list", "--json") if each["name"] == name), None)


def follow(page, control):
    """Gives the control that the refusal leads to."""
    expect(button(page.get_by_role("alert"), control)).to_be_visible()
    expect(page.get_by_role("alert")).not_to_contain_text("--")
    button(page.get_by_role("alert"), control).click()
    return page.locator(":focus")


def test_a_refused_file_is_corrected_hosted_updated_and_removed(page, node):
    page.goto(console_of(node.link))
    visit(page, "Datasets")
    button(page, "Upload a file").click()
    page.get_by_label("Choose a file").set_input_files(export(range(40)))
    follow(page, "Encoding").select_option("cp1252")
    follow(page, "Column names").fill("patient, age, town, seen, relapse")
    follow(page, "Date format").select_option("%d/%m/%Y")
    expect(page.get_by_role("row").filter(has_text="seen")).to_contain_text("2024-03-01 to 2024-03-09")
    expect(page.get_by_role("row").filter(has_text="patient")).to_contain_text("nothing: it looks like an identifier")
    page.get_by_label("Type of patient").select_option("id")
    page.get_by_label("Type of age").select_option("drop")
    page.get_by_label("Target: relapse").check()
    page.get_by_label("Smallest group").fill("4")
    page.get_by_label("Name", exact=True).fill("visits")
    page.get_by_label("Epsilon").press_sequentially("2,5")
    expect(page.get_by_text("40 rows of 20 people.")).to_be_visible()
    button(page, "Host the dataset").click()
    button(page, "Open the dataset").click()
    hosted = listed(node, "visits")
    assert (list(hosted["schema"]), hosted["people"], hosted["epsilon"]) == (
        ["patient", "town", "seen", "relapse"],
        20,
        2.5,
    )
    assert hosted["schema"]["town"]["levels"] == ["Genève", "Zürich"]

    button(page, "Upload a new version").click()
    page.get_by_label("Choose a file").set_input_files(export(range(50)))
    expect(page.get_by_text("It had 40 rows of 20 people, and has 50 rows of 25 people.")).to_be_visible()
    button(page, "Host the new version").click()
    button(page, "Open the dataset").click()
    assert listed(node, "visits")["version"] == 2
    button(page, "Remove").click()
    confirm(page, "Remove")
    expect(page.get_by_role("heading", level=1)).to_have_text("Datasets")
    assert not list((node.state / "files").iterdir())


def test_cancelling_deletes_the_upload(page, node):
    page.goto(console_of(node.link))
    visit(page, "Datasets")
    button(page, "Upload a file").click()
    page.get_by_label("Choose a file").set_input_files(export(range(4)))
    eventually(lambda: page.wait_for_timeout(20) or list(node.state.glob("files/*.upload.csv")))
    button(page, "Cancel").click()
    eventually(lambda: page.wait_for_timeout(20) or not list(node.state.glob("files/*.upload.csv")))


def test_budget_rules_and_users(page, node, tmp_path):
    (tmp_path / "lab.csv").write_text("a,b\n" + "".join(f"{at},{at * at}.5\n" for at in range(20)))
    node.run("data", "add", "lab results", tmp_path / "lab.csv", "--epsilon", "20", "--require", "dp")
    node.run("invite", "ada")
    with contextlib.closing(StateFolder(node.state)) as state:
        file_query(state, OWNER, "lab results", 0.1250001)
    page.goto(console_of(node.link))
    visit(page, "Datasets")
    page.get_by_role("link", name="lab results").click()
    expect(page.get_by_text("epsilon 19.8749 of 20 left")).to_be_visible()
    expect(page.get_by_role("table", name="What was spent")).to_contain_text("0.1250001")

    button(page, "Change users").click()
    node.run("data", "set", "lab results", "--users", "bob")
    expect(page.get_by_text("you, bob")).to_be_visible()
    button(page.get_by_role("dialog"), "Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("has changed since you were shown it")
    confirm(page, "Cancel")
    button(page, "Change users").click()
    page.get_by_role("dialog").get_by_label("ada").check()
    confirm(page, "Save")
    expect(page.get_by_text("you, ada, bob")).to_be_visible()

    button(page, "Change rules").click()
    page.get_by_label("Differential privacy").uncheck()
    page.get_by_label("The scientist sees only the sum").check()
    confirm(page, "Save")
    expect(page.get_by_text("secure aggregation", exact=True)).to_be_visible()
    button(page, "Change the budget").click()
    page.get_by_label("Epsilon", exact=True).fill("5")
    confirm(page, "Save")
    expect(page.get_by_text("epsilon 4.87499 of 5 left")).to_be_visible()
    assert listed(node, "lab results")["require"] == ["secure"]

    page.goto(console_of(node.run("invite", "grace", "--steward")))
    for view in ("Peers", "Datasets"):
        visit(page, view)
        expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="lab results").click()
    expect(page.get_by_role("table", name="What was spent")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)


def test_a_peer_is_added_and_removed(page, node, open_house):
    page.goto(console_of(node.link))
    visit(page, "Peers")
    button(page, "Add a peer").click()
    page.get_by_label("Their link").fill(open_house[0])
    page.get_by_label("Name").fill("north")
    confirm(page, "Add")
    assert [peer["name"] for peer in node.run("peer", "list", "--json")] == ["north"]
    page.get_by_role("button", name="Remove").click()
    confirm(page, "Remove")
    expect(page.get_by_text("No peers yet")).to_be_visible()
