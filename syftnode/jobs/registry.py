"""The kinds of job that a node runs. A new kind adds one line here."""

import pkgutil

from syftnode.jobs.kind import Kind

KINDS: dict[str, Kind] = {}


def register(name: str) -> None:
    kind = pkgutil.resolve_name(name)
    KINDS[kind.name] = kind


register("syftnode.jobs.program.kind:PROGRAM")
register("syftnode.jobs.joint.kind:JOINT")
register("syftnode.jobs.training.kind:TRAINING")
register("syftnode.jobs.training.kind:EVALUATION")
register("syftnode.jobs.query.kind:QUERY")
register("syftnode.jobs.analysis.kind:ANALYSIS")
register("syftnode.jobs.boosting.kind:BOOSTING")
register("syftnode.jobs.study.kind:STUDY")
