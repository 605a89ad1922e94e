"""Two hashes of a dataset, which tell whether it is one that was hosted before."""

import hashlib
import json
from typing import NamedTuple

import numpy as np

from syftnode.datasets.contents import Contents
from syftnode.datasets.publishing import layouts


class Digests(NamedTuple):
    of_tensors: str
    """Of `data` and `targets` with their names. Charges in a state folder of any format are kept under it."""
    of_all: str
    """It changes whenever anything that is stored or published does."""


def digests_of(contents: Contents, min_cell: int) -> Digests:
    """For contents as they were read, with their levels in alphabetical order."""
    shapes = layouts(contents)
    main: dict[str, object] = {part: shapes.pop(part) for part in ("data", "targets") if part in shapes}
    names = {"columns": list(contents.data_columns), "classes": list(contents.classes), "tensors": main}
    digest = hashlib.sha256(json.dumps(names).encode())

    def add(values: np.ndarray) -> None:
        digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        contents.scratch.release()

    for part in main:
        for block in contents.parts[part].blocks():
            add(block)
    of_tensors = digest.hexdigest()

    schema = [(each.name, each.type, each.levels) for each in contents.kept.values()]
    digest.update(json.dumps([schema, shapes, contents.target_names, min_cell]).encode())
    for part in shapes:
        for block in contents.parts[part].blocks():
            add(block)
    texts = [each.values for each in contents.kept.values() if each.type == "text"]
    for column in contents.kept.values():
        if isinstance(column.values, np.ndarray):
            add(column.values)
    if contents.people:
        add(contents.people.of_rows)
        texts.append(contents.people.ids)
    for cells in texts:
        for chunk in getattr(cells, "chunks", [cells]):
            digest.update("".join(f"{text or ''}\0" for text in chunk.to_pylist()).encode())
            contents.scratch.release()
    return Digests(of_tensors, digest.hexdigest())
