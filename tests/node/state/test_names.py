"""Which names people may have, and which names are one person's."""

import contextlib
import json

import pytest

from syftnode.jobs.study.kind import STUDY, Scope, StudyReview
from syftnode.node import invitations
from syftnode.node.approvals import decisions, studies
from syftnode.node.state import StateFolder, audit, datasets, jobs, published, users
from syftnode.protocol.errors import StateError
from tests.support import cli


@pytest.fixture
def state(tmp_path):
    with contextlib.closing(StateFolder(tmp_path / "state", create=True)) as state:
        state.set("link", "ws://127.0.0.1:1/")
        yield state


def as_in_an_older_folder(state, *names):
    with state.transaction() as db:
        db.executemany("INSERT INTO users (name, token_hash, invited) VALUES (?1, ?1, '')", zip(names))


def invited(state):
    return [each["name"] for each in users.invited(state)]


def add_ward(state, listed):
    (table := state.path.with_name("ward.csv")).write_text("a,b\n1,2\n3,4\n")
    cli("data", "add", "ward", table, *(("--users", listed) if listed else ()), "--state", state.path)


def admitted(state):
    return [name for name in invited(state) if datasets.get(state, "ward").policy.admits(name)]


def file_study(state, author, *members, amends=None):
    scope = Scope({}, [], list(members), None if amends else "2999-01-01T00:00:00Z", None)
    review = StudyReview(
        datasets={}, id=f"s{len(jobs.listed(state))}", title="", scope=scope, site="", sites={}, amends=amends
    )
    with state.adding_file(".safetensors") as program:
        program.touch()
        return decisions.file(state, users.get(state, author), STUDY, "", program, review, 0)


def members(state, study):
    return [name for name in invited(state) if studies.of_member(state, study, name)]


@pytest.mark.parametrize("name", ["O'Brien", "प्रिया", "தமிழ்", "مُحَمَّد", "李雷", "a.b+c@d-e_f", "x" * 64])
def test_names_that_are_allowed(state, name):
    assert users.Keyring(state).user("") is None
    token = users.invite(state, name)
    assert users.Keyring(state).user(token).name == name


@pytest.mark.parametrize("unseen", "\u200b\u200d\u202e\u2066\u00ad\u034f\ufe0f\U000e0100\u3164\u115f\u00a0\n\x1b\ud800")
def test_invisible_characters_are_refused_and_shown(state, unseen):
    users.invite(state, "ada")
    for name in (f"a{unseen}da", f"bo{unseen}"):
        with pytest.raises(StateError, match="a user's name is up to 64") as caught:
            users.invite(state, name)
        assert str(caught.value).isascii()


@pytest.mark.parametrize("name", ["", " a", "a ", "'a", "\u0301a", "a,b", "study #1", "x" * 65, "é" * 10**6], ids=len)
def test_other_names_that_are_refused(state, name):
    with pytest.raises(StateError, match="a user's name is up to 64"):
        users.invite(state, name)


@pytest.mark.parametrize(
    "name", ["owner", "The Owner", "Guest", "NODE", "budget", "\uff4fwner", "\U0001d427ode", "gue\u017ft"]
)
def test_the_logs_own_names_are_reserved(state, name):
    with pytest.raises(StateError, match="reserved"):
        users.invite(state, name, steward=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [("Ada", "ada"), ("Zoë", "ZOE\u0308"), ("O'Brien", "o\u2019brien"), ("Strauß", "STRAUSS"), ("Ada", "\uff21da")],
)
def test_spellings_are_one_person_and_the_log_says_what_happened(state, first, second):
    old, new = users.invite(state, first), users.invite(state, second)
    assert [users.Keyring(state).user(token) for token in (old, new)] == [None, users.User(1, first)]
    assert cli("revoke", second, "--state", state.path) == f"{first} can no longer connect."
    assert [(each["actor"], each["action"], each["details"]) for each in audit.entries(state)] == [
        ("owner", action, {"user": first, "role": "user"}) for action in ("invite", "replace link", "revoke")
    ]


def test_what_a_revocation_takes_down_is_logged_as_the_owners_act(state):
    user = invitations.invite(state, "Ada").user
    with state.adding_file(".safetensors") as path:
        path.touch()
        published.add(state, user, ["#model"], None, [], path)
    invitations.revoke(state, "ada")
    assert [(each["actor"], each["action"]) for each in audit.entries(state)[-2:]] == [
        ("owner", "revoke"),
        ("owner", "unpublish"),
    ]


def test_a_list_of_users_in_any_spelling(state):
    for name in ("Ada", "Bob"):
        invitations.invite(state, name)
    add_ward(state, "ada")
    assert admitted(state) == ["Ada"]
    cli("data", "set", "ward", "--users", "BOB,bob", "--state", state.path)
    assert datasets.get(state, "ward").policy.users == ("Bob",)


def test_a_list_of_users_may_come_before_the_invitation(state):
    add_ward(state, "ada,bob")
    for name in ("Ada", "Adam"):
        invitations.invite(state, name)
    assert admitted(state) == ["Ada"]
    invitations.revoke(state, "ADA")
    assert datasets.get(state, "ward").policy.users == ("bob",)


def test_an_inherited_list_admits_somebody_invited_since_in_another_spelling(state):
    add_ward(state, "bob")
    datasets.remove(state, "ward")
    invitations.invite(state, "Bob")
    add_ward(state, None)
    assert admitted(state) == ["Bob"]


def test_a_name_that_may_be_somebody_elses_replaces_no_link(state):
    token = users.invite(state, "Strauß")
    with pytest.raises(StateError, match="too like the invited 'Strauß'"):
        users.invite(state, "Strauss")
    assert users.Keyring(state).user(token).name == "Strauß"


def test_a_revoked_name_leaves_the_list_of_a_removed_dataset(state):
    add_ward(state, "ada,bob")
    datasets.remove(state, "ward")
    invitations.invite(state, "Ada")
    invitations.revoke(state, "Ada")
    assert json.loads(state.row("SELECT rules FROM records")[0])["users"] == ["bob"]


def test_members_of_a_study_in_any_spelling(state):
    for name in ("Ada", "Bob"):
        users.invite(state, name)
    study = file_study(state, "Ada", "ADA", "bob", "BOB", "cy")
    assert studies.review_of(jobs.get(state, study)).scope.members == ["Ada", "bob", "cy"]
    users.invite(state, "Cy")
    decisions.approve(state, study)
    assert members(state, study) == ["Ada", "Bob", "Cy"]
    assert jobs.get(state, file_study(state, "Bob", "CY", amends=study)).status == "done"  # It adds nobody.
    studies.narrow(state, study, members=["CY"])
    invitations.revoke(state, "Bob")
    users.invite(state, "bob")
    assert members(state, study) == ["Ada"]


def test_two_spellings_in_an_older_folder_stay_two_people(state):
    as_in_an_older_folder(state, "Ada", "ada", "budget")
    add_ward(state, "ada,ADA")
    study, both = file_study(state, "ada", "ADA"), file_study(state, "ada", "Ada")
    for name in ("Ada", "ada", "budget"):
        assert invitations.invite(state, name).user.name == name
    with pytest.raises(StateError, match="could be any of 'Ada', 'ada'"):
        invitations.invite(state, "ADA")
    assert admitted(state) == members(state, study) == ["ada"]
    assert members(state, both) == ["Ada", "ada"]
    studies.narrow(state, both, members=["ada"])
    assert members(state, both) == ["Ada"]
    invitations.revoke(state, "ada")
    invitations.invite(state, "Ada")
    assert admitted(state) == members(state, study) == []
    assert members(state, both) == ["Ada"]
