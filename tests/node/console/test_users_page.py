"""The console's Users view, and a steward's way in and out."""

import contextlib

import pytest
from playwright.sync_api import expect

from syftnode.node.state import StateFolder, users
from tests.node.console.clients import token_of
from tests.node.console.pages import PHONE, button, confirm, console_of, visit


@pytest.fixture
def crowd(clinic):
    """Enough users for their list to scroll. All who are invited meanwhile are revoked too."""
    with contextlib.closing(StateFolder(clinic.state)) as state:
        before = {each["name"] for each in users.invited(state)}
        with state.transaction():
            for number in range(30):
                users.invite(state, f"zed {number:02}")
        yield
        with state.transaction():
            for name in {each["name"] for each in users.invited(state)} - before:
                users.revoke(state, name)


def invite(page, name):
    page.get_by_role("textbox", name="Name").fill(name)
    button(page, "Invite").click()


def test_a_steward_is_invited_comes_in_and_is_locked_out(page, clinic, crowd):
    page.goto(console_of(clinic.link))
    visit(page, "Users")
    page.get_by_role("radio", name="Steward").check()
    invite(page, "प्रिया")
    address = page.get_by_label("The link for प्रिया").input_value()
    expect(page.get_by_role("row", name="प्रिया")).to_contain_text("Steward")
    expect(page.get_by_role("radio", name="Steward")).not_to_be_checked()
    invite(page, "ZED 00")
    expect(page.get_by_role("alert")).to_contain_text("'zed 00' is invited already")

    button(page, "Lock").click()
    page.goto(address)
    visit(page, "Users")
    expect(page.get_by_role("row", name="zed 00")).to_be_visible()
    expect(page.get_by_role("main").locator("button, input")).to_have_count(0)  # The owner's links have gone too.
    clinic.run("invite", "प्रिया")
    expect(page.get_by_role("alert")).to_contain_text("Your link was revoked or replaced", timeout=5000)
    expect(page.get_by_role("navigation")).to_have_count(0)


@pytest.mark.parametrize("size", [{"width": 1280, "height": 800}, PHONE], ids=["desk", "phone"])
def test_a_link_stays_in_view_until_it_is_copied(page, clinic, crowd, size):
    page.set_viewport_size(size)
    page.goto(console_of(clinic.link))
    visit(page, "Users")
    button(page, "New link : zed 29").click()
    confirm(page, "Replace the link")
    field = page.get_by_label("The link for zed 29")
    for place in ("scrollY", "0", "1e6"):
        page.evaluate(f"() => scrollTo(0, {place})")
        expect(field).to_be_in_viewport(ratio=1)
        field.click(trial=True)  # Nothing covers it.
    link = field.input_value()
    invite(page, "yan")
    expect(page.get_by_label("The link for yan")).to_be_in_viewport(ratio=1)
    visit(page, "Peers")
    visit(page, "Users")
    expect(field).to_have_value(link)
    card = page.locator(".invitation").filter(has=field)
    field.select_text()
    page.keyboard.press("ControlOrMeta+C")
    button(card, "Done").click()
    expect(page.locator(".invitation")).to_have_count(1)
    with contextlib.closing(StateFolder(clinic.state)) as state:
        assert users.Keyring(state).user(token_of(link)).name == "zed 29"
