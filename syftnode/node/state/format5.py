"""Fills in format 5 of the state folder: each stored dataset gains a schema. Its file stays as it is.

Nothing is published that was not before, but for where an array has gaps, which a job must now know of.
"""

import json

import msgspec

from syftnode.datasets.labels import MIN_CELL, is_placeholder
from syftnode.datasets.publishing import gap_places
from syftnode.datasets.schema import Field
from syftnode.node.state import dataset_files
from syftnode.node.state.folder import StateFolder


def migrate(state: StateFolder) -> None:
    with state.transaction() as db:
        for dataset in state.rows("SELECT * FROM datasets"):
            about = json.loads(dataset["about"])
            contents = dataset_files.read(state, dataset["file"], about)
            file, classes = dataset_files.opened(state, dataset["file"]), about["classes"]
            gaps = {part: gap_places(file.array(part), MIN_CELL) for part in about["tensors"]}
            listed = max((at for at, name in enumerate(classes, 1) if not is_placeholder(name)), default=0)
            fields = []
            for name, column in contents.columns.items():
                part = "targets" if name in contents.target_names else contents.part_of(column)
                levels, rare = (classes[:listed], any(map(is_placeholder, classes))) if column.levels else ((), False)
                fields.append(Field(name, column.type, bool(gaps.get(part or "")), tuple(levels), rare, part))
            about |= {"schema": msgspec.to_builtins(fields), "targets": contents.target_names, "people": None}
            about["gaps"] = {"targets": []} | gaps
            db.execute("UPDATE datasets SET about = ? WHERE name = ?", (json.dumps(about), dataset["name"]))
