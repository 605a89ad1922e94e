"""What the record says has left, and how it is filtered."""

import contextlib
import shutil
from functools import partial

import pytest
import torch
from websockets.sync.client import connect

from syftnode.node.approvals import decisions
from syftnode.node.record.downloads import Downloads
from syftnode.node.state import StateFolder, datasets, jobs, users
from syftnode.protocol.errors import ProtocolError
from tests.compat.client import over, simple
from tests.node.record.samples import FORMULA, TITLE, add
from tests.support import CommandFailed, cli, eventually, made_up_table, site, write_table


def listed(state, *options):
    return cli("releases", "--json", *options, "--state", state)


def test_each_release_outlasts_its_request_its_dataset_and_its_user(busy):
    record = listed(busy.state)
    assert [(each["user"], each["dataset"], each["version"], each["kind"], each["decided_by"]) for each in record] == [
        ("Ada", "canada", 1, "result", "Sam"),
        ("Ada", "canada", 1, "repeat", "Sam"),
        ("Adam", "canada", 2, "query", "budget"),
        ("Adam", "canada", 2, "round", "owner"),
        ("Adam", "canada", 2, "round", "owner"),
        ("Adam", "canada", 2, "evaluation", "owner"),
        ("Ada", "trial", 1, "analysis", "Sam"),
        ("Ada", "trial", 1, "analysis", "Kim"),
    ]
    result, repeat, query, _, second, _, fit, waived = record
    assert result["what"] == "The result of a program: result (5 values). It read c0, c1, c2, c3, c4"
    assert (result["reason"], result["request"], result["allowed"]) == (FORMULA, busy.request, "Approved by Sam")
    assert "downloaded again" in repeat["what"]
    assert query["what"] == "A noised mean of c1, with values limited to between -3 and 3 (epsilon 0.5)"
    assert second["what"] == "Training round 2 of 2: an update of the model, with no noise"
    assert (fit["study"], fit["study_title"]) == (busy.study, TITLE)
    assert fit["allowed"] == "Within the study, which Sam approved"
    assert waived["allowed"] == "Within the study, which Sam approved. It was held, and Kim waived the hold"


def test_a_fit_is_one_release_with_all_its_steps(busy):
    fit = listed(busy.state, "--study", busy.study)[0]
    log = [
        each["details"] for each in cli("audit", "--json", "--state", busy.state) if each["action"] == "release round"
    ]
    sizes = [each["bytes"] for each in log if each["request"] == fit["request"]]
    assert (fit["steps"], fit["bytes"]) == (len(sizes), sum(sizes))
    assert fit["steps"] > 3
    assert "relapse" in fit["what"]


@pytest.mark.parametrize(
    ("options", "count"),
    [
        (["--user", "Ada"], 4),
        (["--user", "ADA", "--dataset", "Canada"], 2),
        (["--user", "adam"], 4),
        (["--user", "Bea"], 0),
        (["--study", TITLE.upper()], 2),
        (["--until", "2020-01-01"], 0),
    ],
)
def test_filters(busy, options, count):
    assert len(listed(busy.state, *options)) == count


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--user", "Ad"], "knows no user 'Ad'; choose one of Ada, Adam, Bea, owner"),
        (["--user", ""], "knows no user ''"),
        (["--dataset", "ada"], "knows no dataset 'ada'"),
        (["--study", "Relapse"], "knows no study"),
        (["--since", "01/02/2027"], "not a day"),
        (["--until", "9999-12-31"], "not a day"),
        (["--since", "2027-02-01", "--until", "2027-01-01"], "swap them"),
        (["--zone", "Oslo"], "no time zone"),
        (["--zone", "Europe"], "no time zone"),
    ],
)
def test_a_filter_that_names_nothing_is_refused(busy, options, cause):
    with pytest.raises(CommandFailed, match=cause):
        listed(busy.state, *options)


def test_the_table_keeps_text_on_its_line(busy):
    lines = cli("releases", "--state", busy.state).splitlines()
    assert len(lines) == 9
    assert "canada v2" in lines[3]
    assert lines[3].endswith("Within the privacy budget.")


def test_days_are_those_of_the_zone(tmp_path):
    state = StateFolder(tmp_path, create=True)
    add(state, "2027-03-27T22:59:59Z")
    late = add(state, "2027-03-27T22:59:59Z")
    add(state, "2027-03-27T23:00:01Z", part_of=late)
    add(state, "2027-03-28T21:59:59Z")  # The clocks went forward that day.
    add(state, "2027-03-28T22:00:00Z")
    day = "--since", "2027-03-28", "--until", "2027-03-28"
    assert [each["number"] for each in listed(tmp_path, *day)] == [4, 5]
    assert [(each["time"], each["last_step"]) for each in listed(tmp_path, *day, "--zone", "Europe/Oslo")] == [
        ("2027-03-27T23:59:59+01:00", "2027-03-28T00:00:01+01:00"),
        ("2027-03-28T23:59:59+02:00", "2027-03-28T23:59:59+02:00"),
    ]


def test_a_name_in_two_spellings(tmp_path):
    state = StateFolder(tmp_path, create=True)
    users.invite(state, "Ada")
    users.revoke(state, "Ada")
    users.invite(state, "ada")
    for name in ("Ada", "ada"):
        add(state, "2027-01-01T00:00:00Z", name)
    assert [each["user"] for each in listed(tmp_path, "--user", "ada")] == ["Ada", "ada"]

    with state.transaction() as db:  # An older folder can have both invited, and then they are two people.
        db.execute("UPDATE users SET token_hash = 'x' WHERE name = 'Ada'")
    assert [each["user"] for each in listed(tmp_path, "--user", "ada")] == ["ada"]
    with pytest.raises(CommandFailed, match="could be any of"):
        listed(tmp_path, "--user", "ADA")


def test_a_dataset_in_two_spellings_and_a_worker_that_lies(tmp_path):
    table, folder = write_table(tmp_path / "t.csv", made_up_table(0)[0]), tmp_path / "state"

    def opened(name, *options):
        cli("data", "add", name, table, *options, "--state", folder)
        downloads = Downloads(state := StateFolder(folder), users.OWNER)
        downloads.note_opening(dataset := datasets.get(state, name))
        return partial(downloads.note_download, dataset.file)

    opened("Ward", "--public")
    cli("data", "remove", "Ward", "--state", folder)
    report = opened("ward", "--public")
    assert [each["dataset"] for each in listed(folder, "--dataset", "ward")] == ["Ward", "ward"]

    for _ in range(3):
        report(False, "data", 2**63 - 1, 2**62)
    assert listed(folder)[-1]["bytes"] == 3 * 2**40
    for reporting, *lie in ((report, True, "data"), (report, False, "any text"), (opened("own"), False, "data")):
        with pytest.raises(ProtocolError, match="not given"):
            reporting(*lie, 1, 1)


def test_a_restored_node_has_the_record_and_says_what_it_may_lack(busy, tmp_path):
    cli("backup", tmp_path / "backup", "--state", shutil.copytree(busy.state, tmp_path / "copy"))
    cli("restore", tmp_path / "backup", "--state", tmp_path / "new")
    assert listed(tmp_path / "new") == listed(busy.state)
    for form in ([], ["--csv"], ["--report"]):
        assert "What left between those times is not" in cli("releases", *form, "--state", tmp_path / "new")


def test_public_downloads(tmp_path):
    data, _, labels = made_up_table(0)
    table, mock = write_table(tmp_path / "t.csv", data, labels), write_table(tmp_path / "m.csv", data[:20] + 1, labels)
    state = tmp_path / "state"
    cli("data", "add", "open", table, "--target", "label", "--public", "--state", state)
    cli("data", "add", "mocked", mock, "--target", "label", "--mock", table, "--state", state)
    cli("data", "add", "closed", write_table(tmp_path / "c.csv", data * 2), "--state", state)
    with site(state) as node, node.connect("ada") as ada, node.connect("bea") as bea:
        for _ in range(2):
            assert ada.datasets["open"].data.get().equal(data)
        rows = ada.datasets["open"].data
        assert [rows[at].get().tolist() for at in range(3)] == data[:3].tolist()
        rows.mean().get()
        ada.datasets["closed"].mock.data.get()
        ada.datasets["mocked"].mock.data.get()
        torch.ones(2).tag("#ones").send(ada).publish()
        assert bea.search("#ones")[0].tolist() == [1, 1]
        with connect(node.run("invite", "old"), proxy=None) as socket:
            over(socket).ask([35, [simple("dataset:open"), None, simple("")]])  # PySyft 0.2's get()
    assert [(each["user"], each["kind"], each["dataset"], each["bytes"], each["steps"]) for each in listed(state)] == [
        ("ada", "opening", "open", None, 1),
        ("ada", "download", "open", 800, 1),
        ("ada", "download", "open", 800, 1),
        ("ada", "download", "open", 60, 3),
        ("ada", "mock", "mocked", 800, 1),
        ("bea", "published", "", pytest.approx(200, abs=150), 1),
        ("old", "opening", "open", None, 1),
        ("old", "download", "open", 800, 1),
        ("old", "download", "open", 320, 1),
    ]
    assert "intact" in cli("audit", "--state", state)


def test_who_approved_a_program_and_who_waived_its_hold(tmp_path):
    data, state = made_up_table(0)[0], tmp_path / "state"
    cli("data", "add", "ward", write_table(tmp_path / "t.csv", data), "--state", state)
    with site(state) as node, node.connect("ada") as ada, contextlib.closing(StateFolder(state)) as stored:
        rows = ada.datasets["ward"].data.double()
        request = (40 * rows.mean(0) - 39 * rows[1:].mean(0)).request("a mean")
        decisions.approve(stored, request.id, "Sam")
        eventually(lambda: jobs.get(stored, request.id).held)
        assert listed(state) == []
        decisions.approve(stored, request.id, "Kim")
        request.result(60)

        node.show(request := (40 * rows.mean(0) - 39 * rows[:-1].mean(0)).request("another"), "--preview")
        node.approve(request)
    assert [(each["decided_by"], each["allowed"]) for each in listed(state)] == [
        ("Kim", "Approved by Sam. It was held, and Kim waived the hold"),
        ("owner", "Approved by the owner, after a preview had warned of it"),
    ]
