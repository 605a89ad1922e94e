"""Ways through the console, for the tests that drive a browser."""

import re

import pytest
from playwright.sync_api import expect

from syftnode.protocol.url import Link
from tests.node.console.clients import token_of

VIEWS = ["Requests", "Training", "Releases", "Datasets", "Users", "Peers", "Activity", "Audit log"]
PHONE = {"width": 360, "height": 720}
HOSTILE = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>\u202egpj\x1b[2J\u200b\n" + "w" * 200
ESCAPED = HOSTILE.encode("unicode_escape").decode()
UNSEEN = re.compile("[\u202e\x1b\u200b]")

expect.set_options(timeout=30_000)


def console_of(link, token=None):
    return f"http://{Link.parse(link).address}/console/#token={token or token_of(link)}"


def visit(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(view)
    expect(page.locator(".loading")).to_have_count(0)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(page, name):
    """Reaches a link or a button with Tab alone, and presses Enter."""
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.locator(":focus").filter(has_text=name).and_(page.locator("a, button")).count():
            return page.keyboard.press("Enter")
    pytest.fail(f"the keyboard does not reach {name}")


def confirm(page, verb):
    button(page.get_by_role("dialog"), verb).click()
    expect(page.get_by_role("dialog")).to_have_count(0)
