"""What differs between two versions of a dataset, in sentences for its owner."""

from collections.abc import Iterable

from syftnode.datasets.schema import About, Field, fields_of
from syftnode.protocol.names import listed


def _of_column(old: Field, new: Field) -> Iterable[str]:
    if old.type != new.type:
        yield f"was of the type {old.type}, and is {new.type}"
        return
    if old.gaps != new.gaps:
        yield "now has gaps" if new.gaps else "no longer has gaps"
    if added := [level for level in new.levels if level not in old.levels]:
        yield f"now lists {listed(added)}"
    if gone := [level for level in old.levels if level not in new.levels]:
        yield f"no longer lists {listed(gone)}"


def changes(before: About, after: About) -> list[str]:
    def counts(about: About) -> str:
        people = f" of {about['people']:,} people" if about["people"] else ""
        return f"{about['tensors']['data']['shape'][0]:,} rows{people}"

    old, new = fields_of(before), fields_of(after)
    lines = [f"It had {counts(before)}, and has {counts(after)}."] * (counts(before) != counts(after))
    if added := [name for name in new if name not in old]:
        lines.append(f"Users now see these columns too: {listed(added)}.")
    if gone := [name for name in old if name not in new]:
        lines.append(f"Users no longer see these columns: {listed(gone)}.")
    for name in (name for name in new if name in old):
        if found := list(_of_column(old[name], new[name])):
            lines.append(f"The column {name} {', and '.join(found)}.")
    if list(before["targets"]) != list(after["targets"]):
        lines.append(f"Its targets were {listed(before['targets']) or 'none'}, and are {listed(after['targets'])}.")
    for what, fact in (("columns of its `data`", "columns"), ("classes", "classes")):
        places = {name: place for place, name in enumerate(after[fact])}
        if moved := [name for place, name in enumerate(before[fact]) if places.get(name, place) != place]:
            lines.append(f"These {what} now have other numbers: {listed(moved)}.")
    for part in sorted(before["tensors"].keys() & after["tensors"].keys()):
        forms = [
            (facts["dtype"], list(facts["shape"][1:])) for facts in (before["tensors"][part], after["tensors"][part])
        ]
        if forms[0] != forms[1]:
            lines.append("A row of its `{}` was {} {}, and is {} {}.".format(part, *forms[0], *forms[1]))
    return lines or ["It has the same rows and columns as before, with other values or in another order."]
