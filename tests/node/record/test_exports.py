"""Signed exports, and what it takes to fail their check."""

import csv
import io
import shutil
import sqlite3

import pandas as pd
import pytest

from syftnode.node.record.csv_file import as_text
from syftnode.node.state import StateFolder
from tests.node.record.samples import add
from tests.support import CommandFailed, cli


def exported(busy, form, *options):
    return cli("releases", form, *options, "--state", busy.state) + "\n"


@pytest.fixture
def verify(tmp_path):
    def run(content, *options):
        (path := tmp_path / "export").write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("audit", "--verify", path, *options)

    return run


def cells(text):
    return list(csv.reader(io.StringIO(text)))


def saved(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize(("user", "count"), [("ada", 4), ("bea", 0)])
def test_a_row_for_each_release(busy, verify, user, count):
    text = exported(busy, "--csv", "--user", user)
    assert len(list(csv.DictReader(io.StringIO(text)))) == len(pd.read_csv(io.StringIO(text))) == count
    said = verify(text, "--state", busy.state, "--json")
    assert (said["releases"], said["filters"], said["key"]) == (str(count), f"user {user.title()}", busy.key)
    assert said["audit_hash"] == cli("audit", "--json", "--state", busy.state)[-1]["hash"]
    with pytest.raises(CommandFailed, match="NOT as the node signed it"):
        verify(text.replace(f"user {user.title()}", "user Adam"))


def test_text_stays_text(busy):
    rows = list(csv.DictReader(io.StringIO(exported(busy, "--csv"))))
    assert rows[0]["reason"] == "'=HYPERLINK(\"x\");'+1 <img src=x onerror=alert(1)>\\n\\u202eप्रिया"
    assert rows[-1]["study_title"] == "'@Relapse, <b>après</b>"
    page = exported(busy, "--report")
    assert "&lt;img src=x" in page
    assert not any(each in page for each in ("<img", "<b>", "<script", "\u202e", "http:"))


@pytest.mark.parametrize("text", ["=1", " +1", "-a", "@a", "\t=1", "\uff1d1", "007", "1e5", "2027-01-02", "TRUE"])
def test_what_a_spreadsheet_would_run_or_convert(text):
    assert as_text(text) == f"'{text.strip()}"


@pytest.mark.parametrize("form", ["--csv", "--report"])
def test_whose_key_it_is(busy, verify, tmp_path, form):
    text = exported(busy, form)
    assert "This node signed it" in verify(text, "--state", busy.state)
    assert "the key that you gave signed it" in verify(text, "--identity", busy.key.upper())
    assert "compare this one" in (said := verify(text))
    assert busy.key in said
    StateFolder(tmp_path / "other", create=True)
    for options, cause in {
        ("--identity", "ab" * 32): "NOT by the one that you gave",
        ("--identity", busy.key[:16]): "whole key",
        ("--state", tmp_path / "other"): "NOT by this node",
    }.items():
        with pytest.raises(CommandFailed, match=cause):
            verify(text, *options)


def test_a_log_that_lacks_the_hash(busy, verify, tmp_path):
    later = shutil.copytree(busy.state, tmp_path / "later")
    cli("invite", "Cy", "--state", later)
    assert "This node signed it" in verify(exported(busy, "--csv"), "--state", later)
    with pytest.raises(CommandFailed, match="does NOT have the entry"):
        verify(cli("releases", "--csv", "--state", later), "--state", busy.state)


def test_any_change_of_a_table_fails(busy, verify):
    rows = cells(exported(busy, "--csv"))
    changes = [rows[:at] + rows[at + 1 :] for at in range(len(rows))]
    changes += [rows[:1], [*rows, rows[-1]], [*rows[:2], rows[3], rows[2], *rows[4:]], [[*row, "x"] for row in rows]]
    for at in range(3):
        for column, cell in enumerate(rows[at]):
            changes.append([*rows[:at], [*rows[at][:column], f"{cell}1", *rows[at][column + 1 :]], *rows[at + 1 :]])
    for changed in changes:
        with pytest.raises(CommandFailed, match=r"as it was exported|later release"):
            verify(saved(changed))


def test_any_change_of_a_report_fails(busy, verify):
    lines = exported(busy, "--report").splitlines(keepends=True)
    changes = [lines[:at] + lines[at + 1 :] for at in range(len(lines))]
    for changed in [*changes, [*lines, "<p>More</p>"], [line.replace("Adam", "Bea") for line in lines]]:
        with pytest.raises(CommandFailed, match="as it was exported"):
            verify("".join(changed))


@pytest.mark.parametrize("options", [[], ["--user", "Bea"]])
def test_a_file_that_was_only_saved_again(busy, verify, options):
    rows = cells(text := exported(busy, "--csv", *options))
    for again in (
        "\ufeff" + text,
        text.replace("\n", "\r\n"),
        saved(rows, quoting=csv.QUOTE_ALL),
        saved([*rows, [""] * 30, [" "]], delimiter=";"),
        "\ufeff" + exported(busy, "--report", *options).replace("\n", "\r\n"),
    ):
        assert "intact" in verify(again, "--identity", busy.key)
    with pytest.raises(CommandFailed, match="another encoding"):
        verify(text.encode("utf-16"))


def test_a_time_that_a_spreadsheet_rewrote_is_named(busy, verify):
    rows = cells(exported(busy, "--csv"))
    rows[2][1] = "02/01/2027 10:00"
    with pytest.raises(CommandFailed, match="the column 'time' has been rewritten in line 3"):
        verify(saved(rows))


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE releases SET user_name = 'Bea' WHERE number = 2",
        "UPDATE releases SET part_of = 1 WHERE number = 2",
        "UPDATE releases SET bytes = 1 WHERE part_of",
        "UPDATE releases SET number = 999 WHERE number = (SELECT max(number) FROM releases)",
        "DELETE FROM releases WHERE number = 3",
        "DELETE FROM releases WHERE number = (SELECT max(number) FROM releases)",
        "INSERT INTO releases (time, user_name, datasets, what) VALUES ('', 'Bea', '{}', 'x')",
    ],
)
def test_a_record_that_was_edited_is_not_signed(busy, tmp_path, edit):
    state = shutil.copytree(busy.state, tmp_path / "state")
    with sqlite3.connect(state / "node.db") as db:
        db.execute(edit)
    db.close()
    for _ in range(2):
        for command in (["releases", "--csv", "--user", "Adam"], ["releases", "--report"], ["audit"]):
            with pytest.raises(CommandFailed, match="the record of releases was altered"):
                cli(*command, "--state", state)
        add(StateFolder(state), "2027-01-01T00:00:00Z")  # It may get the number of a row that was deleted.
