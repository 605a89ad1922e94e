"""What an owner's flags say about each column."""

from dataclasses import dataclass, field

from syftnode.datasets.options import TYPE_FLAGS, ReadOptions
from syftnode.datasets.readers.export import Export
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold


@dataclass
class Hints:
    type: str | None = None  # "id", or one of TYPE_FLAGS
    is_target: bool = False
    label: str = ""  # what the source calls it in words
    date_format: str | None = None
    unit: str | None = None
    decimal: str | None = None
    missing: list[str] = field(default_factory=list)
    replace: dict[str, str] = field(default_factory=dict)


def _pair(given: str, flag: str, form: str) -> tuple[str, str]:
    before, sign, after = given.rpartition("=")
    if not sign or not before.strip():
        raise DatasetError(f"write {flag} as {form}")
    return before.strip(), after.strip()


def _before(given: str) -> str:
    return fold(given.partition("=")[0])


def _targets(export: Export, options: ReadOptions, known: dict[str, str]) -> list[str]:
    # `serve` has one --target for all its files, and a file of arrays may not have that column.
    if not options.target or (export.data == "data" and not any(fold(name) in known for name in options.target)):
        return [name for name in export.targets if fold(name) not in map(fold, options.drop)]
    return [known.get(fold(name)) or export.find(name, "--target") for name in options.target]


def hints_for(export: Export, options: ReadOptions) -> tuple[dict[str, Hints], tuple[str, ...]]:
    """Each column's hints, and the targets in order."""
    known = {fold(name): name for name in export.columns}
    # "<=5" is a text, and "chol=0" is for a column, which a typing error must not make a text of.
    for_columns = [each for each in options.missing if "=" in each and (each[0].isalpha() or _before(each) in known)]
    everywhere = [text.strip() for text in options.missing if text not in for_columns]
    replace = dict(_pair(each, "--replace", "OLD=NEW") for each in options.replace)
    hints = {name: Hints(decimal=options.decimal, missing=[*everywhere], replace=replace) for name in export.columns}

    optional = set(map(fold, options.optional))

    def of(name: str, flag: str) -> Hints:
        if fold(name) in optional and fold(name) not in known:
            return Hints()
        return hints[known.get(fold(name)) or export.find(name, f"--{flag}")]

    typed = [(flag, given) for flag in TYPE_FLAGS for given in getattr(options, flag)]
    for flag, given in [*typed, *([("id", options.id)] if options.id else [])]:
        name, _, spelling = given.partition("=") if flag == "date" and fold(given) not in known else (given, "", "")
        if flag == "drop" and fold(name) in map(fold, export.left_out):
            continue
        if (own := of(name, flag)).type not in (None, flag):
            raise DatasetError(f"column {name!r} is given to both --{own.type} and --{flag}; choose one")
        own.type, own.date_format = flag, spelling or own.date_format
    for given in options.unit:
        name, unit = _pair(given, "--unit", "COLUMN=UNIT")
        of(name, "unit").unit = unit
    for name, _, text in (given.partition("=") for given in for_columns):
        of(name, "missing").missing.append(text.strip())
    for name, label in export.labels.items():
        hints[name].label = label

    targets = tuple(dict.fromkeys(_targets(export, options, known)))
    for name in targets:
        if hints[name].type in ("drop", "id", "text", "date"):
            raise DatasetError(f"column {name!r} is given to --{hints[name].type}, so it cannot be a target")
        hints[name].is_target = True
    return hints, targets
