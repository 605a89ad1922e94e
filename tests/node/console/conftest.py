import contextlib
import itertools
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests.js import tools
from tests.support import cli, made_up_table, site, write_table

_NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """A node with the private dataset `ward`, whose rows are in `.data` and `.targets`."""
    folder = tmp_path_factory.mktemp("clinic")
    data, targets, labels = made_up_table(0, rows=200)
    table = write_table(folder / "ward.csv", data, labels)
    cli("data", "add", "ward", table, "--target", "label", "--epsilon", "3", "--state", folder / "state")
    with site(folder / "state", "--id", "clinic", "--allow-origin", "https://lab.example") as node:
        node.data, node.targets, node.table = data, targets, table
        yield node


@pytest.fixture(scope="session")
def open_house(tmp_path_factory):
    """A node with nothing on it that asks for no token: its link and its console's address."""
    with site(tmp_path_factory.mktemp("open"), "--no-auth") as node:
        yield node.link, node.run("link", "--console")


@pytest.fixture
def ada(clinic):
    """A user of this test's own, whose name is `.name`. Revoking her denies whatever she left open."""
    name = f"ada{next(_NUMBERS)}"
    with clinic.connect(name) as worker:
        worker.name = name
        yield worker
    if name in [user["name"] for user in clinic.run("users", "--json")]:
        clinic.run("revoke", name)


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """A node for studies. Its `trial` has 100 people, of whom two are 21, and `odd` has markup for a column's name."""
    folder = tmp_path_factory.mktemp("registry")
    rows = [f"p{at},{21 if at < 2 else 40 + at % 30},{at % 3},{'ab'[at % 2]}\n" for at in range(100)]
    (folder / "trial.csv").write_text("".join(["patient,age,grade,arm\n", *rows]))
    (folder / "odd.csv").write_text('"<i>\u202ea</i>",b\n1,2\n3,4\n')
    cli("data", "add", "trial", folder / "trial.csv", "--id", "patient", "--state", folder / "state")
    cli("data", "add", "odd", folder / "odd.csv", "--state", folder / "state")
    with site(folder / "state", "--id", "registry") as node:
        yield node


@pytest.fixture
def bea(registry):
    """As `ada` is at the clinic."""
    name = f"bea{next(_NUMBERS)}"
    with registry.connect(name) as worker:
        worker.name = name
        yield worker
    registry.run("revoke", name)


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as running:
        yield running


@pytest.fixture(scope="module")
def browser(playwright, request, tmp_path_factory):
    """Chromium, unless a test asks for Firefox, which is driven by WebDriver BiDi. It saves files in `.downloads`."""
    options = {"downloads_path": tmp_path_factory.mktemp("downloads")}
    if getattr(request, "param", "chromium") == "firefox":
        # With no names, it reaches none of its maker's services.
        options |= {"channel": "moz-firefox", "firefox_user_prefs": {"network.dns.disabled": True}}
        started = playwright.firefox.launch(executable_path=tools.program("firefox-esr", "firefox"), **options)
    else:
        started = playwright.chromium.launch(executable_path=tools.chromium(), args=tools.BROWSER_FLAGS, **options)
    started.downloads = options["downloads_path"]
    with contextlib.closing(started):
        yield started


@pytest.fixture
def page(browser):
    """`page.faults` has what went wrong in it, and `page.fetched` every address that it asked for."""
    with browser.new_context(viewport={"width": 1280, "height": 800}, ignore_https_errors=True) as context:
        page = context.new_page()
        page.faults, page.fetched = [], []
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("dialog", lambda dialog: (page.faults.append(dialog.message), dialog.dismiss()))
        page.on(
            "console", lambda line: re.search("Security Policy|Trusted", line.text) and page.faults.append(line.text)
        )
        page.on("request", lambda request: page.fetched.append(request.url))
        page.on("websocket", lambda socket: page.fetched.append(socket.url))
        yield page
        assert page.faults == []
        assert len({urlsplit(url).netloc for url in page.fetched}) == 1
        assert not any("token" in urlsplit(url).query for url in page.fetched)  # A proxy would log it.
