"""Displays, as IPython's own formatter makes them."""

import math
import re
import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
import torch
from IPython.core.formatters import DisplayFormatter

import syftnode as sy
from syftnode import display
from syftnode.protocol.messages import RequestState
from syftnode.training.evaluation import Metrics
from tests.trials import trial

MARKUP = """<img src=x onerror="alert(1)">'$\\href{x}{y}$"""
UNRULY = MARKUP + "\x1b[2J\u202e"
OUR_TAGS = {"b", "details", "div", "polyline", "pre", "span", "summary", "svg", "table", "td", "th", "tr"}


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.markup, self.pieces = markup, []
        self.feed(markup)
        self.text = "".join(self.pieces)

    def handle_starttag(self, tag, attributes):
        assert tag in OUR_TAGS
        assert "alert" not in str(attributes)

    def handle_data(self, data):
        self.pieces.append(data)


@pytest.fixture
def show(monkeypatch):
    shell = SimpleNamespace(display_formatter=DisplayFormatter())
    monkeypatch.setattr(sys.modules["IPython"], "get_ipython", lambda: shell)
    display.install()
    return lambda value: Page(shell.display_formatter.format(value)[0]["text/html"])


@pytest.fixture(scope="module")
def plan():
    weight = torch.full((3,), 1234.5, requires_grad=True)
    return sy.func2plan(args_shape=[(-1, 3)], state={"weight": weight}, name=MARKUP)(lambda x: x * weight)


def test_users_text_stays_text_and_nothing_is_asked_of_the_node(show, plan, monkeypatch):
    values = torch.full((4, 3), 1234.5)
    with sy.VirtualWorker(id=MARKUP, datasets={MARKUP: (values, torch.zeros(4))}) as node:
        rows = node.datasets[MARKUP]
        rows.columns, rows.classes, rows.description, rows.tags = [UNRULY], [UNRULY], UNRULY, {UNRULY}
        rounds = [sy.Round(n, [UNRULY], {UNRULY: UNRULY}, loss=1 / n, metrics={UNRULY: n}) for n in (1, 2)]
        shown = [
            node,
            rows,
            values.clone().tag(UNRULY).describe(UNRULY).send(node),
            plan,
            plan.send(node).tag(UNRULY).describe(UNRULY),
            sy.Plan(MARKUP),
            sy.Request(node, RequestState(UNRULY, UNRULY, UNRULY, UNRULY, UNRULY)),
            sy.JointRequest(UNRULY, node),
            sy.Run(rounds, (UNRULY,), (UNRULY,), {UNRULY: 1.0}),
            sy.Evaluation(1, 0.5, 1.0, torch.ones(1, 1), {UNRULY: Metrics(1, 0.5)}, (UNRULY,)),
        ]
        pages = [show(node.datasets)]
        with monkeypatch.context() as patch:
            patch.setattr(node.channel, "submit", lambda _: pytest.fail("a display asked the node"))
            pages += map(show, shown)
    for page in pages:
        assert MARKUP in page.text
        assert not re.search("[\x1b\u202e]|1234", page.markup)
        assert all(
            len(piece) == 1 for piece in page.pieces if "$" in piece or "\\" in piece
        )  # so that TeX is not found


def test_a_node_shows_its_condition_and_never_its_token(show, links):
    with sy.connect(links["alice"]) as node:
        page = show(node)
    assert page.text.startswith("Node alice open")
    assert links["alice"].partition("token=")[2] not in page.markup
    assert show(node).text.startswith("Node alice closed")


def test_a_display_is_small_however_large_its_subject(show, alice):
    pointer = torch.ones(1).tag(*map(str, range(5000))).describe("long " * 10**4).send(alice)
    run = sy.Run([sy.Round(n, ["a"], loss=math.nan if n == 7 else 1 / n) for n in range(1, 20_001)])
    assert "and 4,960 more" in show(pointer).text
    assert "loss: 1 → 5e-05" in show(run).text
    assert "The last 10 of 20,000" in show(run).text
    assert "nan" not in show(run).markup
    assert max(len(show(each).markup) for each in (pointer, run)) < 20_000


def test_an_empty_or_flat_run_has_a_display(show):
    assert show(sy.Run()).text.startswith("Run of 0 rounds")
    assert "loss: 2 → 2" in show(sy.Run([sy.Round(n, loss=2.0) for n in (1, 2)])).text


def test_tables_studies_and_models(show, monkeypatch):
    frame = trial(rows=90).replace({"treated": f"z{MARKUP}"}).rename(columns={"bp": MARKUP})
    with sy.VirtualWorker(id=MARKUP, datasets={MARKUP: frame}) as node:
        study = sy.Study(node, UNRULY, min_cell=1)
        table = study.table(MARKUP).where("age > 40")
        fit = sy.glm("relapse ~ arm", table, "binomial")
        results = [
            fit,
            sy.cox("arm", table, "days", "relapse", by="site"),
            sy.kaplan_meier(table, "days", "relapse", [0], "arm"),
        ]
        with monkeypatch.context() as patch:
            patch.setattr(node.channel, "submit", lambda _: pytest.fail("a display asked the node"))
            pages = [show(each) for each in (study, table, *results)]
    assert all(MARKUP in each.text for each in pages)
    assert "rows where age > 40" in pages[1].text
    assert f"{fit.params.iloc[1]:.4g}" in pages[2].text
    assert f"Used {(frame.age > 40).sum()} people" in pages[2].text
