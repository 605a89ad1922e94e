"""Previews or hosts an upload, with the code of `syftnode data`. Only the child process imports this."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from syftnode.datasets.changes import changes
from syftnode.datasets.contents import Contents
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.preview import as_hosted, in_words
from syftnode.datasets.reading import read_dataset
from syftnode.node.state import StateFolder, datasets, hosting
from syftnode.node.state.dataset_wording import Wording
from syftnode.node.state.datasets import Hosted, Policy
from syftnode.node.state.origins import Origin
from syftnode.node.uploads import sources
from syftnode.node.uploads.orders import NewDataset, Order
from syftnode.protocol.errors import DatasetError, LimitError

_SHOWN = "the file"


class _Task:
    def __init__(self, order: Order) -> None:
        self.state = StateFolder(Path(os.fsdecode(order.state)))
        self.file, self.given = self.state.files / order.file, order.reading.options
        self.before = before = order.reading.replaces and datasets.as_seen(self.state, *order.reading.replaces)
        self.public = before.public if before else order.reading.public
        self.min_cell = order.reading.min_cell or (before.origin if before else Origin()).min_cell
        self.names: list[str] = []

    def read(self) -> tuple[Contents, ReadOptions]:
        options = sources.read_options(self.given, self.file)
        if kept := self.before and self.before.origin.options:
            options = dataclasses.replace(options, withheld=kept.withheld, optional=tuple(kept.typed_columns()))
        source = sources.source_of(self.file)
        return read_dataset(source, options, self.state.files, shown=_SHOWN, on_columns=self.names.extend), options

    def _refusal(self, error: Exception) -> dict[str, Any]:
        first, *others = str(error).split("\n  ")
        problems = [
            {"text": text, "column": next((name for name in self.names if f"column {name!r}" in text), None)}
            for text in others or [first.removeprefix(f"{_SHOWN}: ")]
        ]
        return {"problems": problems, "names": self.names, "read": None}

    def preview(self) -> dict[str, Any]:
        try:
            source, _ = self.read()
            contents, about = as_hosted(source, self.min_cell, self.public)
            shown = in_words(contents, about, self.public)
            is_same = self.before and hosting.is_same(self.before, source, 1 if self.public else self.min_cell)
        except (DatasetError, LimitError) as error:
            return self._refusal(error)
        read = {
            "rows": contents.rows,
            "people": about["people"],
            "targets": contents.target_names,
            "repeating": contents.repeating,
            "facts": shown.facts,
            "columns": [each._asdict() | {"withheld": each.name not in contents.kept} for each in shown.columns],
            "also_seen": shown.also_seen,
            "warnings": contents.warnings(),
            "changes": self.before and ([] if is_same else changes(self.before.about, about)),
        }
        return {"problems": [], "names": self.names, "read": read}

    def add(self, new: NewDataset) -> list[str]:
        hosting.check_tokens_asked(self.state, self.public)
        contents, options = self.read()
        policy = Policy(new.epsilon, require=tuple(sorted(set(new.require))), users=new.users)
        overlaps = hosting.add(
            self.state,
            new.name,
            contents,
            public=self.public,
            description=new.description,
            tags=new.tags,
            policy=policy if new.delta is None else policy._replace(delta=new.delta),
            origin=Origin.of(contents, options, self.min_cell),
            lift=new.lift,
        )
        return Wording(self.state, with_flags=False).hosted(new.name, contents, overlaps)

    def update(self, before: Hosted) -> list[str]:
        contents, options = self.read()
        done = hosting.update(self.state, before, contents, Origin.of(contents, options, self.min_cell), None)
        wording = Wording(self.state, with_flags=False)
        return wording.updated(before, done) + (wording.hosted(before.name, contents, done.overlaps) if done else [])


def perform(order: Order) -> Any:
    task = _Task(order)
    if not order.hosts:
        return task.preview()
    if task.before:
        return task.update(task.before)
    assert order.dataset is not None
    return task.add(order.dataset)
