"""`syftnode data preview`: show the owner how a file would be read, before it is hosted."""

import argparse
import json
import math

import numpy as np

from syftnode.cli.terminal import printable
from syftnode.datasets.readers import Table, read_table


def preview(options: argparse.Namespace) -> None:
    table = read_table(options.file, options.target)
    print(_as_json(table) if options.json else _as_text(table))


def _means(table: Table) -> dict[str, float]:
    """By column name, or by index if the columns have no names. Arrays of images and the like get one mean."""
    if table.data.dtype.kind == "c":
        return {}
    with np.errstate(invalid="ignore", over="ignore"):
        if table.data.ndim != 2:
            return {"all": float(table.data.mean(dtype=np.float64))}
        means = table.data.mean(axis=0, dtype=np.float64).tolist()
    return dict(zip(table.columns or map(str, range(len(means))), means, strict=True))


def _as_json(table: Table) -> str:
    summary = {
        "rows": len(table.data),
        "data": _layout(table.data),
        "targets": None if table.targets is None else _layout(table.targets),
        "columns": table.columns,
        "means": {name: mean if math.isfinite(mean) else None for name, mean in _means(table).items()},
        "classes": table.classes,
        "left_out": table.left_out,
    }
    return json.dumps(summary, indent=2)


def _layout(array: np.ndarray) -> dict[str, object]:
    return {"dtype": array.dtype.name, "shape": array.shape}


def _as_text(table: Table) -> str:
    facts = {
        "rows": str(len(table.data)),
        "data": _described(table.data),
        "targets": "none" if table.targets is None else _described(table.targets),
        "classes": ", ".join(f"{index} = {name}" for index, name in enumerate(table.classes)),
        "left out": ", ".join(table.left_out),
    }
    text = _aligned([(name, fact) for name, fact in facts.items() if fact])
    if means := _means(table):
        text += "\n\n" + _aligned([("column", "mean"), *((name, f"{mean:.7g}") for name, mean in means.items())])
    return text


def _described(array: np.ndarray) -> str:
    return f"{array.dtype.name}, {' x '.join(map(str, array.shape))}"


def _aligned(pairs: list[tuple[str, str]]) -> str:
    width = max(len(printable(name)) for name, _ in pairs)
    return "\n".join(f"{printable(name):{width}}  {printable(value)}" for name, value in pairs)
