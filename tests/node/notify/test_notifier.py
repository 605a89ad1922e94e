"""Which events the owner's command gets, and how often."""

import contextlib
import json
import shlex
import time

import psutil
import pytest

import syftnode as sy
from syftnode.node.approvals import lifecycle, studies
from syftnode.node.notify import Command, notifier
from syftnode.node.state import StateFolder, audit, datasets, jobs, users
from syftnode.protocol.url import Link
from tests.support import cli, eventually, file_query, gone, site

WORDS = '$(touch pwned) "status": "pending"'


class Inbox:
    """A command that stores each event. It fails while `broken` exists, and hangs while `stuck` does."""

    def __init__(self, folder):
        self.file, self.broken, self.stuck = folder / "events", folder / "broken", folder / "stuck"
        self.file.touch()
        text = 'cd "$0"; [ -e broken ] && exit 1; [ -e stuck ] && echo $$ > stuck && exec sleep 60; cat >> events'
        self.command = shlex.join(["sh", "-c", text, str(folder)])

    def events(self, count=0):
        eventually(lambda: self.file.read_text().count("\n") >= count)
        return [json.loads(line) for line in self.file.read_text().splitlines()]

    def summary(self, count=0):
        return [(each["event"], each["request"]) for each in self.events(count)]


@pytest.fixture
def inbox(tmp_path):
    return Inbox(tmp_path)


@pytest.fixture
def state(tmp_path):
    rows = [f"p{at},{21 if at < 2 else 40 + at % 30},{at % 3}\n" for at in range(100)]
    (tmp_path / "trial.csv").write_text("".join(["patient,age,grade\n", *rows]))
    options = "--id", "patient", "--epsilon", "3", "--state", tmp_path / "state"
    cli("data", "add", "trial", tmp_path / "trial.csv", *options)
    with contextlib.closing(StateFolder(tmp_path / "state")) as state:
        state.set("link", "ws://127.0.0.1:1/")
        yield state


def file_request(state, request_id):
    with state.transaction() as db:
        db.execute(
            "INSERT INTO requests (id, user, user_name, reason, filed, status, review, digest, size) "
            "VALUES (?, 1, 'ada', '', '', 'pending', '{\"datasets\": {\"trial\": {}}}', '', 0)",
            (request_id,),
        )
        audit.record(state, "ada", "file request", request=request_id)


def send_all(sender):
    while sender.send_next():
        pass


def test_a_node_tells_of_each_decision_once_and_over_a_restart(state, inbox, tmp_path):
    with site(state.path, "--notify", inbox.command, "--id", "clinic") as node, node.connect("ada") as ada:
        x = ada.datasets["trial"].data
        request = (x * (x[:, :1] == 21)).sum(0).request(WORDS)
        (event,) = inbox.events(1)
        (entry,) = [each for each in audit.entries(state) if each["action"] == "file request"]
        assert event == {
            "format": 1,
            "event": "request",
            "entry": entry["number"],
            "time": entry["time"],
            "node": "clinic",
            "request": request.id,
            "kind": "program",
            "user": "ada",
            "datasets": ["trial"],
            "study": None,
            "console": f"http://{Link.parse(node.link).address}/console/",
        }
        study = sy.Study(ada, WORDS, datasets=["trial"])
        inbox.events(2)
        node.run("requests", "approve", study.id)
        table = study.table("trial", approval_timeout=3)
        assert table.count() == 100  # The study allows it.
        with pytest.raises(TimeoutError):
            table.where("age == 21").count()
        hold = inbox.events(3)[-1]
        assert (hold["event"], hold["kind"], hold["study"]) == ("hold", "analysis", study.id)
        study.amend(WORDS, members=[WORDS])
        amendment = inbox.events(4)[-1]
        assert (amendment["event"], amendment["study"]) == ("amendment", study.id)

        inbox.stuck.touch()
        studies.count_hold(state, study.id, studies.HOLDS_TO_PAUSE)
        stuck = psutil.Process(int(eventually(inbox.stuck.read_text)))
        node.run("requests", "approve", request.id)  # The node goes on meanwhile: it runs this, and holds it.
        eventually(lambda: jobs.get(state, request.id).held)
    assert node.process.returncode == 0
    assert gone([stuck])
    inbox.stuck.unlink()
    with site(state.path, "--notify", inbox.command):
        assert inbox.summary(6)[-1] == ("hold", request.id)
        time.sleep(0.5)
    assert [name for name, _ in inbox.summary()] == ["request", "study", "hold", "amendment", "paused_study", "hold"]
    assert "pwned" not in inbox.file.read_text()


def test_only_what_still_needs_a_decision_is_told(state, inbox):
    for name in ("denied", "held", "waiting"):
        file_request(state, name)
    with state.transaction() as db:
        db.execute("UPDATE requests SET status = 'denied' WHERE id = 'denied'")
    audit.record(state, "node", "hold release", request="held", status="pending")
    audit.record(state, "ada", "begin round", request="waiting", note=WORDS)
    sender = notifier.Notifier(state, Command(inbox.command))
    send_all(sender)
    assert inbox.summary() == [("request", "waiting"), ("hold", "held")]
    audit.record(state, "node", "hold release", request="held", status="pending")
    send_all(sender)
    send_all(notifier.Notifier(state, Command(inbox.command)))
    assert inbox.summary()[2:] == [("hold", "held")]


def test_a_budget_tells_only_of_its_pause(state, inbox):
    users.invite(state, "ada")
    job = file_query(state, users.get(state, "ada"), "trial", 0.1)
    sender = notifier.Notifier(state, Command(inbox.command))
    send_all(sender)
    assert inbox.events() == []
    for _ in range(2):  # Two jobs that ran side by side have failed.
        lifecycle.fail_step(state, job, "a value of 21", may_depend_on_a_row=False)
        datasets.set_policy(state, "trial", actor="node", paused=True)
        send_all(sender)
    (event,) = inbox.events()
    assert [event[name] for name in ("event", "request", "user", "datasets")] == [
        "paused_budget",
        job,
        "ada",
        ["trial"],
    ]
    assert "a value" not in inbox.file.read_text()


def test_a_failure_is_logged_and_tried_again_without_holding_up_others(state, inbox, caplog, monkeypatch):
    monkeypatch.setattr(notifier, "RETRY_SECONDS", (0,))
    inbox.broken.touch()
    file_request(state, "first")
    sender = notifier.Notifier(state, Command(inbox.command))
    send_all(sender)
    assert [record.getMessage() for record in caplog.records] == [
        f"The --notify command for request first ended with status 1. It is run again {when}, if a decision is still "
        "needed."
        for when in ("in 0 s", "when the node next starts")
    ]
    inbox.broken.unlink()
    file_request(state, "second")
    send_all(sender)
    for _ in range(2):
        send_all(notifier.Notifier(state, Command(inbox.command)))
    assert inbox.summary() == [("request", "second"), ("request", "first")]
