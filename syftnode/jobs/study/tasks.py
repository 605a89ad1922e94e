"""The review of a study, or of an amendment. Its file has the proposal, as `stats/proposals.py` encodes it."""

import datetime
import hashlib

from syftnode.datasets.frames import usable_columns
from syftnode.jobs.context import Context
from syftnode.jobs.kind import Reading
from syftnode.jobs.study.kind import Scope, StudyReview
from syftnode.protocol.analyses import TITLES
from syftnode.protocol.errors import AnalysisError
from syftnode.protocol.names import fold
from syftnode.serde.blob_reader import read_value
from syftnode.stats import specs
from syftnode.stats.proposals import Proposal

_ID_CHARACTERS = 12


def review(context: Context) -> StudyReview:
    subject = read_value(context.program)
    proposal: Proposal = specs.decode(subject, Proposal, "the study")
    until, readings, min_cell = proposal.until and proposal.until.astimezone(datetime.UTC), {}, proposal.min_cell
    if until and until <= datetime.datetime.now(datetime.UTC):
        raise AnalysisError("the study's last day has passed; give until= a later one")
    for name, wanted in proposal.datasets.items():
        about, keys = context.about(name), None if wanted is None else set(map(fold, wanted))
        columns = [each for each in usable_columns(about) if keys is None or fold(each) in keys]
        rows = about["tensors"]["data"]["shape"][0]
        readings[name] = Reading(about["version"], rows, rows, columns, False)
        min_cell = min_cell and (1 if min_cell == 1 else max(min_cell, about["min_cell"]))
    scope = Scope(
        {name: reading.columns for name, reading in readings.items()},
        [name for name in TITLES if name in proposal.analyses],
        list(dict.fromkeys(proposal.members)),
        until.isoformat(timespec="seconds").replace("+00:00", "Z") if until else None,
        min_cell,
    )
    return StudyReview(
        datasets=readings,
        id=hashlib.sha256(subject).hexdigest()[:_ID_CHARACTERS],  # the same at every site
        title=proposal.title,
        scope=scope,
        site=context.site_among(proposal.sites),
        sites={name: key.hex() for name, key in proposal.sites.items()},
        amends=proposal.amends,
    )
