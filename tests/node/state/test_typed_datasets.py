"""An export from its file to its users: columns by name, what is published, people, versions, and who may see it."""

import contextlib
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors
import torch
from torch import nn

import syftnode as sy
from syftnode.node.state import StateFolder, dataset_files, datasets
from syftnode.protocol import messages as m
from syftnode.protocol.job_calls import FileJob, WithValue
from tests.support import CommandFailed, site


def export(seed=0, people=40, visits=1):
    draw, rows = np.random.default_rng(seed), people * visits
    frame = pd.DataFrame(
        {
            "patient_id": np.repeat(40012000 + 1000 * seed + np.arange(people), visits),
            "name": np.repeat([f"Secret Person{letter}" for letter in draw.choice(list("abcdefghij"), people)], visits),
            "age": draw.normal(60, 10, rows).round(1),
            "dose": draw.choice([0.1, 0.3, 0.7], rows),
            "bp": draw.normal(130, 15, rows).round(2),
            "arm": np.resize(["treated", "control"], rows).astype(object),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(draw.integers(300, size=rows), "D"),
            "relapse": np.resize([0, 1, 1], rows),
        }
    )
    frame.loc[::7, "bp"] = frame.loc[3, "arm"] = None
    frame.loc[: visits - 1, "arm"] = "Unheardof"  # all of one person's rows
    return frame


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with site(tmp_path_factory.mktemp("typed") / "state") as node, node.connect("ann") as ann:
        yield node, ann


@pytest.fixture
def owner(running, tmp_path):
    node, node.ann = running
    with contextlib.closing(StateFolder(node.state)) as state, state.transaction() as db:
        for table in ("datasets", "records", "fingerprints", "charges"):
            db.execute(f"DELETE FROM {table}")

    def host(command, frame, *options, name="ward"):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return node.run("data", command, name, tmp_path / "t.csv", *options)

    node.host = host
    node.listed = lambda: node.run("data", "list", "--json")[0]
    return node


def stored(node, name="ward"):
    with contextlib.closing(StateFolder(node.state)) as state:
        return node.state / "files" / datasets.get(state, name).file


def same(tensor, values):
    return np.array_equal(tensor.numpy(), np.asarray(values, tensor.numpy().dtype), equal_nan=True)


def test_columns_by_name_agree_with_pandas(owner):
    frame = export()
    owner.host("add", frame, "--target", "relapse")
    ward = owner.ann.datasets["ward"]
    assert ward.columns == ["age", "dose", "bp"]
    assert {name: each["type"] for name, each in ward.schema.items()} == {
        **dict.fromkeys(("age", "dose", "bp", "relapse"), "number"),
        "arm": "category",
        "seen": "date",
    }
    assert ward.schema["arm"] == {"type": "category", "gaps": True, "levels": ["control", "treated"], "rare": True}
    asked = {"data": ward.data, **{name: ward[name] for name in (" BP", "arm", "seen", "relapse")}}
    request = owner.ann.request(asked, "all")
    assert owner.show(request)["datasets"]["ward"]["columns"] == ["age", "dose", "bp", "arm", "seen", "relapse"]
    found = owner.approve(request)
    assert (found["data"].dtype, found[" BP"].dtype) == (torch.float32, torch.float64)
    assert same(found["data"], frame[ward.columns])
    assert same(found[" BP"], frame.bp)
    assert same(found["arm"], frame.arm.map({"control": 0, "treated": 1, "Unheardof": 2}))
    assert same(found["seen"], (frame.seen - pd.Timestamp(0)).dt.days)
    with pytest.raises(sy.GetNotPermittedError):
        ward["age"].get()
    with pytest.raises(sy.ObjectNotFoundError, match=r"no column 'name'.*'age'"):
        ward["name"]


def test_it_is_stored_as_arrow_with_no_identifier(owner):
    frame = export(visits=3)
    owner.host("add", frame, "--id", "patient_id")
    with safetensors.safe_open(stored(owner), "numpy") as file:
        table, people = pa.ipc.open_stream(file.get_tensor("columns").tobytes()).read_all(), file.get_tensor("people")
    pd.testing.assert_frame_equal(
        table.to_pandas().astype({"arm": object, "seen": frame.seen.dtype}).fillna(np.nan),
        frame.drop(columns=["patient_id", "name"]).astype({"relapse": float}).fillna(np.nan),
    )
    assert (table["bp"].null_count, pd.factorize(people)[0].tolist()) == (18, np.repeat(range(40), 3).tolist())
    everything = b"".join(path.read_bytes() for path in owner.state.rglob("*") if path.is_file())
    for secret in (b"Secret", b"40012007", np.float64(40012007).tobytes(), np.int64(40012007).tobytes()):
        assert secret not in everything
    with pytest.raises(sy.GetNotPermittedError, match="names people"):
        owner.ann.datasets["ward"]["patient_id"]

    owner.host("update", frame[::-1])
    with safetensors.safe_open(stored(owner), "numpy") as file:
        assert file.get_tensor("people").tolist() == people[::-1].tolist()


@pytest.mark.parametrize("target", ["relapse", "arm"])
def test_a_level_that_one_person_has_in_many_rows_is_not_listed(owner, tmp_path, target):
    frame = export(visits=9)
    frame.loc[:8, "relapse"] = 7
    flags = "--id", "patient_id", "--target", target
    owner.host("add", frame, *flags)
    ward = owner.ann.datasets["ward"]
    assert ward.schema["arm"]["levels"] == ["control", "treated"]
    assert ward.schema["relapse"]["levels"] == [0, 1] * (target == "relapse")
    assert (ward.labels, ward.people) == ([0, 1, 2] if target == "arm" else [0, 1], 40)
    assert "Unheardof" not in json.dumps([ward.classes, owner.ann.channel.ask(m.GetSchema("ward"))])


def test_the_free_mock_depends_on_the_schema_alone(owner):
    for seed, name in enumerate("ab"):
        owner.host("add", export(seed), "--target", "arm", name=name)
    first, second = (owner.ann.datasets[name] for name in "ab")
    for part in (lambda ds: ds.data, lambda ds: ds.targets, lambda ds: ds["seen"], lambda ds: ds["bp"]):
        assert same(part(first.mock).get(), part(second.mock).get())
        assert (part(first.mock).dtype, part(first.mock).shape[1:]) == (part(first).dtype, part(first).shape[1:])
    mock = first.mock
    assert mock.data.isnan().any(0).tolist() == [False, False, True, False]
    assert same(mock["bp"].get().float(), mock.data.get()[:, 2])
    assert (set(mock["arm"].nan_to_num().tolist()), mock.labels) == ({0, 1}, [0, 1])
    assert mock["age"].mean().request("at once").result(0) == pytest.approx(
        mock.mean("age", bounds=(0, 100), epsilon=1e6), 1e-3
    )


def test_an_owners_mock_has_no_unlisted_level_and_outlasts_a_version(owner, tmp_path):
    made_up = export(6).drop(columns=["name", "seen"]).replace("Unheardof", "treated")
    made_up.to_csv(tmp_path / "mock.csv", index=False)
    owner.host("add", export(), "--target", "relapse", "--mock", tmp_path / "mock.csv")
    for frame in (export(), export().replace("control", "usual care")[["relapse", "arm", "bp", "dose", "age", "seen"]]):
        owner.host("update", frame)
        mock = owner.ann.datasets["ward"].mock
        assert same(mock.data.get(), made_up[mock.columns])
        assert same(mock["bp"].get(), made_up.bp)
        assert len(mock["seen"]) == len(mock["arm"]) == 40
        with contextlib.closing(StateFolder(owner.state)) as state:
            file = dataset_files.opened(state, datasets.get(state, "ward").mock_file)
            assert b"Unheardof" not in bytes(file.bytes_of("columns"))
    assert "in place of your mock" in owner.host("update", export().assign(weight=70.5))
    assert len(owner.ann.datasets["ward"].mock) == 200


def test_a_mock_of_real_levels_and_dates_is_refused(owner, tmp_path):
    real = export(people=200)[["arm", "seen", "relapse"]].assign(left=lambda frame: frame.seen[::-1].to_numpy())
    real[20:50].to_csv(tmp_path / "mock.csv", index=False)
    with pytest.raises(CommandFailed, match="private rows themselves"):
        owner.host("add", real, "--mock", tmp_path / "mock.csv")


def test_a_budget_waits_for_the_owners_word_on_people(owner):
    frame = export(visits=5)
    with pytest.raises(CommandFailed, match=r"same 'patient_id'.*--id.*--no-id"):
        owner.host("add", frame, "--epsilon", 1)
    assert "no budget can be set" in owner.host("add", frame)
    with pytest.raises(CommandFailed, match="data update ward"):
        owner.run("data", "set", "ward", "--epsilon", 1)
    owner.run("data", "set", "ward", "--no-id", "--epsilon", 1e6)
    assert owner.ann.datasets["ward"].count(epsilon=1e3) == 200

    owner.host("update", frame, "--id", "patient_id")
    ward = owner.ann.datasets["ward"]
    assert (ward.count(epsilon=1e3), ward.count(epsilon=1e3, max_rows=3), ward.budget) == (40, 120, 997_000)
    assert ward.mean("bp", bounds=(0, 300), epsilon=1e5, max_rows=5) == pytest.approx(frame.bp.mean(), abs=0.01)
    edges = [0.1, 0.3, 0.7, 1]  # In float32, 0.7 is below that edge.
    assert ward.histogram("dose", bins=edges, epsilon=1e4, max_rows=5) == np.histogram(frame.dose, edges)[0].tolist()


def test_a_version_that_begins_to_repeat_people_waits_too(owner):
    owner.host("add", export(), "--epsilon", 1)
    with pytest.raises(CommandFailed, match="--no-id"):
        owner.host("update", export(visits=2))
    assert len(owner.ann.datasets["ward"]) == 40


def test_private_training_counts_people(owner):
    owner.host("add", export(visits=5), "--id", "patient_id", "--target", "relapse", "--epsilon", 3)
    config = sy.TrainConfig(dropna=True, batch_size=10)
    run = sy.fit(nn.Linear(3, 2), [owner.ann], "ward", config, 2, dp=sy.DP(1), progress=False, approval_timeout=0)
    assert run.rounds[-1].rows == 40
    shown = owner.run("requests", "show", list(owner.ann.requests)[-1])
    assert "for each person" in shown
    assert "rows with a gap are left out" in shown


def test_an_update_keeps_options_rules_and_charges_and_makes_the_rest_stale(owner, tmp_path):
    frame = export().assign(code=np.resize([1, 2], 40), spare=1.5)
    flags = "--target", "relapse", "--category", "code", "--drop", "spare", "--missing", "dose=0.7", "--min-cell", 1
    owner.host("add", frame, *flags, "--epsilon", 2, "--users", "ann")
    before = owner.ann.datasets["ward"]
    before.count(epsilon=0.5)
    options = {"checkpoint": tmp_path / "run", "approval_timeout": 0, "progress": False, "dp": sy.DP(0.5)}
    sy.fit(nn.Linear(3, 2), [owner.ann], "ward", sy.TrainConfig(dropna=True), 1, **options)
    owner.run("data", "set", "ward", "--require", "dp")
    request, left = before["age"].mean().request("why"), before.budget
    assert "Nothing has changed" in owner.host("update", frame)
    assert request.status == "pending"

    newer = pd.concat([frame, frame[1:3].assign(patient_id=[1, 2], code=3, age=np.nan)]).drop(columns="spare")
    said = owner.host("update", newer.assign(ward="west", name="x")).splitlines()
    assert said[:-1] == [
        "ward is now at version 2.",
        "It had 40 rows, and has 42 rows.",
        "Users now see these columns too: ward.",
        "The column age now has gaps.",
        "The column code now lists 3.",
        f"These open requests were for the last version, and are now stale: {request.id}.",
    ]
    after, listed = owner.ann.datasets["ward"], owner.listed()
    assert (request.status, after.budget, listed["require"], listed["users"]) == ("stale", left, ["dp"], ["ann"])
    assert (after.schema["dose"]["gaps"], "name" in after.schema, after.labels) == (True, False, [0, 1])
    with pytest.raises(sy.ObjectNotFoundError, match="open it again"):
        before["age"]
    with pytest.raises(sy.TrainingError, match="had other data"):
        sy.fit(nn.Linear(3, 2), [owner.ann], "ward", sy.TrainConfig(dropna=True), 1, **options)


def test_a_change_that_float32_would_hide_is_a_new_version(owner):
    frame = export()
    owner.host("add", frame)
    for changed in (frame.assign(age=frame.age + 1e-9), frame.assign(age=frame.age + 1e-9, arm=frame.arm[::-1].values)):
        assert "is now at version" in owner.host("update", changed)


@pytest.mark.parametrize("public", [(), ("--public",)])
def test_only_its_users_can_see_it(owner, public):
    owner.host("add", export(), "--users", "ann,bea", "--tag", "#x", *public, *(() if public else ("--epsilon", 1)))
    with owner.connect("eve") as eve:
        assert (list(eve.datasets), eve.search("#x"), list(owner.ann.datasets)) == ([], [], ["ward"])
        query = {"kind": "count", "epsilon": 0.1}
        for message in (
            *(ask("ward") for ask in (m.OpenDataset, m.GetSchema, m.GetBudget, m.DescribeDataset, m.GetSigner)),
            m.Query("ward", query),
            WithValue(FileJob("query", ""), ("ward", query)),
        ):
            with pytest.raises(sy.ObjectNotFoundError):
                eve.channel.ask(message)
        owner.run("data", "set", "ward", "--all-users")
        assert list(eve.datasets) == ["ward"]


def test_the_list_of_users_lasts_and_ends_the_requests_of_those_it_leaves_out(owner):
    owner.host("add", export())
    ward = owner.ann.datasets["ward"]
    request = ward["age"].mean().request("why")
    assert "Not invited yet: bea, cy" in owner.run("data", "set", "ward", "--users", "bea,cy")
    assert request.status == "denied"
    with pytest.raises(sy.ObjectNotFoundError):
        ward.data[:, 0].mean().request("with the pointer that she still has")

    owner.run("invite", "bea")
    owner.run("revoke", "bea")
    owner.run("data", "remove", "ward")
    assert "Only you, cy can see it" in owner.host("add", export(), name="renamed")
    owner.run("data", "remove", "renamed")
    owner.host("add", export(), "--all-users")
    assert owner.listed()["users"] is None
    owner.host("update", export(1), "--users", "cy")
    assert (owner.listed()["users"], list(owner.ann.datasets)) == (["cy"], [])


@pytest.mark.parametrize(
    "program",
    [
        lambda ds: ds["bp"].mean(),
        lambda ds: ds.data.mean(0),
        lambda ds: (ds["bp"] > 140).sum(),
        lambda ds: (ds.data[:, 2] * 2 + ds["age"]).long(),
        lambda ds: (ds["arm"] == 1).sum(),
        lambda ds: ds.data[:, [0, 2]].T @ ds.data[:, :1],
        lambda ds: ds["bp"].mean() + ds["age"].nanmean(),
        lambda ds: ds.data[:, 0].nanmean() + (ds.data[:, 2] > 140).sum(),
        lambda ds: ds[["age", "bp"]].mean(0),
    ],
)
def test_a_program_that_would_lose_gaps_is_refused_before_it_is_filed(owner, program):
    owner.host("add", export())
    filed = len(owner.ann.requests)
    with pytest.raises(sy.DatasetError, match=r"'(bp|arm)' of 'ward' has missing values.*nanmean"):
        program(owner.ann.datasets["ward"]).request("why")
    assert len(owner.ann.requests) == filed


def test_a_program_that_meets_gaps_gives_what_pandas_does(owner):
    frame = export()
    owner.host("add", frame)
    ward = owner.ann.datasets["ward"]
    bp = ward["bp"]
    for program, expected in (
        (bp.nanmean(), frame.bp.mean()),
        (ward.data[:, :2].double().mean(), frame[["age", "dose"]].stack().mean()),
        (ward.data[:, [0, 1]].double().mean(), frame[["age", "dose"]].stack().mean()),
        (bp.nan_to_num(100).mean(), frame.bp.fillna(100).mean()),
        ((bp > 140).sum() / (~bp.isnan()).sum(), (frame.bp.dropna() > 140).mean()),
    ):
        assert owner.approve(program.request("why")).item() == pytest.approx(expected)


def test_one_person_cannot_move_others_from_one_rare_level_to_another(owner):
    codes = ["flu", "cold"] * 20 + [
        f"dx{letter}" for letter, people in zip("bcdef", (1, 4, 1, 4, 1), strict=True) for _ in range(people)
    ]
    found = []
    for name, rows in (("without", codes), ("with", [*codes, "dxa"])):
        frame = pd.DataFrame({"dx": rows, "y": 1, "x": 0.5})
        owner.host("add", frame, "--target", "dx", "--target", "y", "--epsilon", 1e6, name=name)
        ward = owner.ann.datasets[name]
        found.append(ward.histogram("dx", bins=8, bounds=(-0.5, 7.5), epsilon=1e3))
        assert owner.approve(ward.targets[:, 0].max().request("what training sees")) == 2
    assert found == [[20, 20, 11, 0, 0, 0, 0, 0], [20, 20, 12, 0, 0, 0, 0, 0]]


def test_a_mock_with_real_rows_in_any_array_is_refused(owner, tmp_path):
    draw = np.random.default_rng(0)
    real = {"data": draw.normal(size=(30, 3)), "scan": draw.normal(size=(30, 8, 8))}
    np.savez(tmp_path / "real.npz", **real)
    np.savez(tmp_path / "mock.npz", data=draw.normal(size=(10, 3)), scan=real["scan"][5:15])
    with pytest.raises(CommandFailed, match="private rows themselves"):
        owner.run("data", "add", "z", tmp_path / "real.npz", "--mock", tmp_path / "mock.npz")


@pytest.mark.parametrize(("ids", "left"), [(np.random.default_rng(0).integers(10**7, 10**8, 40), 0.5), (range(40), 1)])
def test_charges_follow_record_numbers_to_other_measurements_but_not_a_studys_own_numbers(owner, ids, left):
    for seed, name in enumerate("ab"):
        owner.host("add", export(seed).assign(patient_id=ids), "--id", "patient_id", "--epsilon", 1, name=name)
    owner.ann.datasets["a"].count(epsilon=0.5)
    assert owner.ann.datasets["b"].budget == left


def test_a_public_datasets_users_outlast_it_too(owner):
    for options, users in ((("--users", "bea"), ["bea"]), ((), ["bea"]), (("--all-users",), None), ((), None)):
        owner.host("add", export(), "--public", *options)
        assert owner.listed()["users"] == users
        owner.run("data", "remove", "ward")


def test_flags_across_versions(owner):
    frame = export().assign(household=np.arange(40) // 2, crp=np.resize(["<1", "3"], 40))
    owner.host("add", frame, "--public", "--id", "household", "--replace", "<1=0.5", "--missing", "dose=0.7")
    for value in (0, 0.5):
        owner.host("update", frame, "--replace", f"<1={value}", "--no-id")
        ward = owner.ann.datasets["ward"]
        assert (ward["crp"][0].item(), "household" in ward.schema) == (value, False)
    said = owner.host("update", frame.rename(columns={"dose": "amount"}).iloc[:, ::-1])
    assert "Flags for these have no effect, as the source lacks them: dose." in said
    assert "columns of its `data` now have other numbers: age," in said
