"""With no flags, nothing that could name a person is kept, and ordinary columns are."""

import numpy as np
import pytest

from syftnode.protocol.errors import DatasetError
from tests.datasets.tables import cells, withheld

DRAW = np.random.default_rng(0)
FIRST, LAST = ("Ada", "Bo", "Émile", "Dana", "Kofi"), ("Smith", "O'Brien", "van Dijk", "Müller", "Lee-Park")
NAMES = [f"{first} {last}" for first in FIRST for last in LAST]
SMALL = list(range(1, 26))

IDENTIFYING = [
    *(
        (name, SMALL)
        for name in ("id", "Patient ID", "patientId", "PAT_NO", "subject", "MRN", "USUBJID", "record_id", "No.")
    ),
    ("patient", [1, 2, 3] * 8),
    ("x", DRAW.integers(6_000_000_000, 9_999_999_999, 25)),
    ("x", DRAW.integers(10_000_000, 99_999_999, 25)),
    ("x", range(50_001, 50_101)),
    ("x", [f"0{number}" for number in DRAW.integers(7_000_000_000, 7_999_999_999, 25)]),
    ("x", ["02134", "02139", "10001"]),
    ("x", [f"555-01{number:02}-{number + 4000}" for number in SMALL]),
    ("x", [f"+44 7700 9001{number:02}" for number in SMALL]),
    ("x", [f"943 476 59{number:02}" for number in SMALL]),
    ("x", [f"(030) 12345{number:02}" for number in SMALL]),
    ("x", [f"p{number}@example.org" for number in SMALL]),
    ("x", [f"P{number:03}" for number in SMALL]),
    ("x", [f"{number:08x}-0000-4000-8000-123456789abc" for number in SMALL]),
    ("x", NAMES),
    ("x", [", ".join(name.split(" ", 1)[::-1]) for name in NAMES]),
    ("x", ["Dr. Smith", "Dr Lee"]),
    (
        "x",
        [
            "Seen today with her husband, and says that she feels much better",
            "No change since the last visit to the clinic in May",
        ],
    ),
    ("x", ["Ada Lee", "Anna Nowak", "Zhou Min"]),
    ("x", ["john smith", "mary jones", "ayo okafor"]),
    ("x", ["OKAFOR, AYO", "Lee, Min"]),
    ("x", ["J. Okafor", "M. Lee"]),
    ("x", ["Ayo Okafor", "Min Lee", "Tuva Berg", "Ilir Hoxha", "Noor Haddad"]),
    ("x", [5551234, 6175559876, 6175550123]),
    ("hosp_no", [17, 52044, 903]),
    ("mrn", [20240101, 20240102, 20240125]),
    ("id", ["4.0012E+07", "4.0013E+07", "4.0014E+07"]),
    ("Geb.-Datum", ["5.1.1950", "3.4.1951", "1.1.1952"]),
    ("lat", [52.5201, 48.1372]),
    ("Surname", ["smith", "lee"]),
    ("phone", ["5551234", "5559876", "n/a"]),
    ("notes", ["well", "ill", "42"]),
    ("date of birth", ["1950-01-05", "03/04/1951", "1952-01-01"]),
    ("DOB", ["1950-01-05", "1951-04-03", "1952-01-01"]),
    ("postcode", ["SW1A 1AA", "M1 1AE", "B33 8TH"]),
    ("surgeon", ["smith", "lee", "okafor"]),
]


@pytest.mark.parametrize(("name", "values"), IDENTIFYING)
@pytest.mark.parametrize("times", [1, 8])
def test_it_is_withheld_however_often_each_value_occurs(column, name, values, times):
    if times > 1 and (name == "No." or isinstance(values, range)):
        return  # These are known only by counting the rows.
    table = column(list(values) * times, name)
    assert (withheld(table), table.columns[name].values, table.data_columns) == ([name], None, ("other",))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient", [0, 1] * 9),
        ("case", [0, 1] * 9),
        ("id_consult", [0, 1] * 9),
        ("street_drugs", ["yes", "no"] * 9),
        ("site_id", [1, 2, 3] * 9),
        ("snomed", [73211009, 38341003, 22298006] * 9),
        ("arm", ["Low Dose", "High Dose", "Usual Care"] * 9),
        ("lat", [1, 2] * 9),
        ("pt", [1, 2, 3, 4] * 9),
        ("race", ["White, Non-Hispanic", "Black, Non-Hispanic"] * 9),
        ("PID", [0, 1, 2, 3, 4, 5, 6] * 9),
        ("mobile", ["yes", "no"] * 9),
        ("num", [0, 1, 2, 3, 4] * 5),
        ("p", DRAW.random(25)),
        ("week", SMALL),
        ("birth_weight", DRAW.integers(2000, 4500, 25)),
        ("platelets", DRAW.integers(150, 450, 200) * 1000),
        ("red cells", DRAW.integers(400, 600, 200) * 10_000),
        ("viral load", DRAW.lognormal(12, 3, 200).astype(int)),
        ("cost", DRAW.integers(12_000, 900_000, 500)),
        ("hour", ["0830", "1415", "0900"]),
        ("drug name", ["aspirin", "warfarin"] * 9),
        ("diagnosis", [f"{letter}{number}" for letter in "CEIJK" for number in (10, 25, 44)] * 5),
        ("race", ["Native American", "Pacific Islander", "White"] * 9),
    ],
)
def test_an_ordinary_column_is_kept(column, name, values):
    assert withheld(column(values, name)) == []


@pytest.mark.parametrize(
    ("flag", "values"),
    [("number", [40012000, 40012001]), ("category", NAMES), ("text", NAMES), ("date", ["1950-01-05"])],
)
def test_the_owners_word_keeps_it(column, flag, values):
    name = "dob" if flag == "date" else "id"
    assert cells(column(values, name, **{flag: name}), name) == values


def test_one_person_however_an_export_spells_them(column):
    table = column(["007", "7", "7.0", " ab1", "AB1", "张三"], id="x")
    assert (table.people.of_rows.tolist(), table.columns["x"].values, table.repeating) == (
        [0, 0, 0, 1, 1, 2],
        None,
        None,
    )


def test_rows_with_no_identifier(column):
    with pytest.raises(DatasetError, match=r"row 3 \(and 1 more\), column 'x': .*--skip-missing-id"):
        column(["a", "", "-", "b"], id="x")
    table = column(["a", "", "-", "b"], id="x", skip_missing_id=True)
    assert (cells(table, "other"), table.notes) == ([0.5, 0.5], ("Rows with no 'x' are left out: 2.",))


@pytest.mark.parametrize(
    ("text", "flags", "repeating"),
    [
        ("patient_id,x\n1,1\n1,2\n2,3\n", {}, "patient_id"),
        ("patient_id,x\n1,1\n1,2\n2,3\n", {"drop": "patient_id"}, "patient_id"),
        ("patient_id,x\n1,1\n1,2\n2,3\n", {"number": "patient_id"}, "patient_id"),
        ("patient_id,x\n1,1\n1,2\n2,3\n", {"category": "patient_id"}, "patient_id"),
        ("patient_id,x\n1,1\n1,2\n2,3\n", {"no_id": True}, None),
        ("visit_id,name,x\n1,Ada,1\n2,Ada,2\n3,Bo,3\n", {}, "name"),
        ("id,patient,x\n1,5,1\n2,5,2\n3,6,3\n4,7,3\n", {}, "patient"),
        ("id,name,x\n1,Ada Lee,1\n2,Ada Lee,2\n3,Ada Lee,3\n4,Bo Li,3\n", {}, "name"),
        ("patient_id,x\n1,1\n,2\n2,3\n", {}, "patient_id"),
        ("patient_id,site_id,x\n1,1,1\n2,1,2\n3,2,3\n", {}, None),
    ],
)
def test_a_table_that_seems_to_repeat_people(read, text, flags, repeating):
    assert read(text, **flags).repeating == repeating
