"""A local DataFrame as rows on which a model's expressions can be evaluated."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from syftnode.analysis.table import Table
from syftnode.datasets.contents import Column
from syftnode.datasets.expressions import Expr
from syftnode.datasets.frames import Frame, Rows
from syftnode.protocol.errors import AnalysisError
from syftnode.protocol.names import fold


def types_in(table: Table, names: Iterable[str]) -> dict[str, str]:
    """A column whose type differs between the sites is taken as labels."""
    found = {name: {each.schema.fields[fold(name)].type for each in table._sites} for name in names}
    return {name: kinds.pop() if len(kinds) == 1 else "category" for name, kinds in found.items()}


def local_frame(frame: pd.DataFrame, types: Mapping[str, str], site: str | None, values: Iterable[Expr] = ()) -> Frame:
    """`types` has the dataset's type of each column that is needed, and `values` are what will be evaluated."""
    if site is None and any(node.op == "site" for each in values for node in each.nodes()):
        raise AnalysisError("the model has the site as a feature; say whose rows these are with site=")
    own = {fold(str(name)): name for name in frame.columns}

    def column(name: str) -> Column:
        if fold(name) not in own:
            raise AnalysisError(f"the frame has no column {name!r}, which the model needs")
        values, kind = frame[own[fold(name)]], types[name]
        try:
            if kind == "date":
                return Column(name, "date", pd.to_datetime(values, format="ISO8601").to_numpy("datetime64[us]"))
            if kind == "number":
                return Column(name, "number", values.to_numpy(np.float64, na_value=np.nan))
        except (ValueError, TypeError):
            raise AnalysisError(f"the frame's column {name!r} must have a {kind} or a gap in each row") from None
        codes, levels = pd.factorize(values)
        return Column(
            name, "category", codes, levels=tuple(f"{e:g}" if isinstance(e, float) else str(e) for e in levels)
        )

    return Frame(Rows(site or "", len(frame), tuple(types), column))
