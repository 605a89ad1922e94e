"""The tables that lifelines and statsmodels ship load as they are, and agree with pandas in every value and gap."""

import importlib.util
from pathlib import Path

import pandas as pd
import pytest

from tests.datasets.tables import cells, read, withheld


def shipped(package, *patterns):
    folder = Path(importlib.util.find_spec(package).origin).parent / "datasets"
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


FILES = shipped("lifelines", "*.csv", "*.tsv", "*.dat") + shipped("statsmodels", "*/*.csv", "*/*.dta")
SPACES = {"sep": r"\s+"}
FOR_PANDAS = {
    "anderson.csv": SPACES,
    "holly_molly_polly.tsv": SPACES,
    "divorce.dat": {"sep": r"\s{2,}", "engine": "python"},
    "gehan.dat": SPACES | {"names": ["group", "time", "event"]},
    "E6_jmulti.csv": SPACES | {"names": ["Dp", "R"]},
    "spector.csv": SPACES | {"quotechar": "'"},
    "anes96.csv": {"sep": "\t", "quotechar": "'"},
    "multicenter_aids_cohort.tsv": {"sep": "\t"},
    "modechoice.csv": {"sep": ";"},
}
# Two have no header, and one has "<0.006" among its numbers.
FLAGS = {
    "gehan.dat": {"names": ("group", "time", "event")},
    "E6_jmulti.csv": {"names": ("Dp", "R")},
    "nh4.csv": {"category": ("NH4.Orig.mg.per.L",)},
}
DATE_FORMATS = {"lymph_node.csv": "%d-%m-%Y", "co2.csv": "%Y%m%d", "elec_equip.csv": "%b-%d-%Y"}


def by_pandas(path):
    if path.suffix == ".dta":
        return pd.read_stata(path)
    options = FOR_PANDAS.get(path.name, {})
    frame = pd.read_csv(path, **options, **({} if "engine" in options else {"float_precision": "round_trip"}))
    return frame.drop(columns=[name for name in frame if name.startswith("Unnamed")]).rename(columns=str.strip)


def test_they_are_all_here():
    assert len(FILES) >= 60


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_value_and_gap(path):
    frame, flags = by_pandas(path), FLAGS.get(path.name, {})
    table = read(path, **flags)
    assert (table.rows, list(table.columns)) == (len(frame), list(frame))
    assert [column.missing for column in table.columns.values()] == frame.isna().sum().tolist()

    # What is withheld is compared too, once a flag keeps it.
    numbers = tuple(name for name in withheld(table) if pd.api.types.is_numeric_dtype(frame[name]))
    table = read(path, **flags, number=numbers, text=tuple(name for name in withheld(table) if name not in numbers))
    for name, column in table.columns.items():
        ours, theirs = cells(table, name), frame[name]
        if column.type == "date":
            ours, theirs = (
                pd.to_datetime(ours, format="ISO8601"),
                pd.to_datetime(theirs.astype(str), format=DATE_FORMATS.get(path.name, "ISO8601")),
            )
        elif column.type != "number":
            theirs = theirs.map(lambda cell: " ".join(cell.split()) if column.levels else cell, "ignore")  # noqa: B023
        else:
            assert pd.api.types.is_numeric_dtype(theirs), name
        assert [None if pd.isna(each) else each for each in ours] == [
            None if pd.isna(each) else each for each in theirs
        ], name
