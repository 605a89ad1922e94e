"""What a job process does with a boosting job. Its file has the spec, as `boosting/specs.py` encodes it."""

from collections.abc import Callable
from typing import Any

import msgspec

from syftnode.boosting import checks, wording
from syftnode.boosting.fitting import Site
from syftnode.boosting.specs import Spec
from syftnode.datasets.frames import usable_columns
from syftnode.jobs.analysis.tasks import answering, reading, smallest_group
from syftnode.jobs.boosting.kind import BoostingReview
from syftnode.jobs.context import Context
from syftnode.jobs.kind import Caution
from syftnode.jobs.training.kind import settings_text
from syftnode.jobs.wording import WAIVED
from syftnode.serde.blob_reader import read_value
from syftnode.stats.specs import decode
from syftnode.stats.wording import cohort


def review(context: Context) -> BoostingReview:
    spec: Spec = decode(read_value(context.program), Spec, "the boosting job")
    about = context.about(spec.dataset)
    checks.check(spec, usable_columns(about), bool(about["people"]))
    min_cell = smallest_group(about, spec.min_cell)
    chosen = [each.steps for each in spec.cohorts.values()]
    return BoostingReview(
        datasets={spec.dataset: reading(about, spec)},
        warnings=[Caution("grave", WAIVED)] * (min_cell == 1),
        sentences=wording.sentences(spec),
        leaves=wording.leaves(spec),
        site=context.site_among(spec.sites),
        sites={name: key.hex() for name, key in spec.sites.items()},
        training_sites=len(set(spec.train.sites)),
        min_cell=min_cell,
        steps=checks.most_steps(spec),
        cohorts=tuple(dict.fromkeys(map(cohort, chosen))) if all(chosen) else (),
        settings=settings_text(msgspec.structs.asdict(spec.settings)),
    )


def serve(context: Context) -> Callable[[str, Any], Any]:
    approved = context.approved(BoostingReview)
    return answering(context, approved.site, approved.min_cell, Site)
