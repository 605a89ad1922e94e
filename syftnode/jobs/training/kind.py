"""Training and evaluation, as the node sees them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from syftnode.jobs.kind import Caution, Kind, Review, Sections, StepTerms, Terms, describe_outputs, secure_sum_steps
from syftnode.jobs.wording import counted, site
from syftnode.privacy.privacy_filter import Charge


class Privacy(msgspec.Struct):
    epsilon: float  # of all the rounds, like delta
    delta: float
    clip: float
    noise: float
    of_people: bool = False
    max_rows: int = 1
    metrics_noise: float = 0


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items() if value not in (None, {}))


class TrainingFacts(msgspec.Struct):
    trains: bool
    rounds: int
    loss: str
    settings: dict[str, Any]
    site: str
    participants: dict[str, str]  # each site's key, in hex
    threshold: int | None  # for secure aggregation, the fewest sites whose sum may be opened
    dp: Privacy | None
    unvetted: list[str]
    classes: list[str]
    fills: bool = False
    drops: bool = False
    evaluations: int = 0
    has_second_pass: bool = False  # of an evaluation's metrics
    personal_bytes: int = 0
    told: dict[str, list[str]] = {}  # the rows, the inputs and the like, in words

    def gaps(self) -> list[str]:
        return ["missing inputs get the requester's values"] * self.fills + [
            "rows with a gap are left out"
        ] * self.drops


class TrainingReview(Review, kw_only=True):
    job: TrainingFacts
    renyi: list[tuple[float, float]] | None = None  # under DP, what one round costs at each order

    def releases(self) -> list[str]:
        return describe_outputs(self.outputs, self.bytes, "at most, in each round")

    def terms(self) -> Terms:
        job, renyi = self.job, dict(self.renyi or ()) or None
        return Terms(
            rounds=job.rounds,
            # With noise, or with a choice of questions or of the sites in a sum, a second answer would tell more.
            repeatable=not (job.dp or job.has_second_pass) and job.threshold in (None, len(job.participants)),
            cost=Charge(job.dp.epsilon, job.dp.delta, job.rounds, 0, renyi) if job.dp else None,
            needs_owner=f"a budget alone does not allow {'; '.join(job.unvetted)}" * bool(job.unvetted),
            unmet=self._unmet() if job.trains or job.dp else None,
            evaluations=job.evaluations,
            disk=job.personal_bytes,
            other_sites=frozenset(key for name, key in job.participants.items() if name != job.site),
        )

    def _unmet(self) -> dict[str, str]:
        job, sites = self.job, len(self.job.participants)
        least = 2 * sites // 3 + 1
        unmet = {} if job.dp else {"dp": "pass dp=sy.DP(...)"}
        if not job.threshold:
            unmet["secure"] = "pass secure=True"
        if sites < 3:
            unmet["two-thirds"] = "train on more sites"
        elif (job.threshold or 0) < least:
            unmet["two-thirds"] = f"pass secure=True, with no sample or min_nodes below {least}"
        return unmet

    def all_warnings(self) -> list[Caution]:
        """A coordinator can tell some sites that this one dropped out, and the others that it did not."""
        threshold, sites = self.job.threshold, len(self.job.participants)
        if not threshold or threshold == sites:
            return self.warnings
        enough = min(2 * threshold - min(sites, 2 * threshold - 1), threshold - 1)
        rule = "" if 3 * threshold > 2 * sites else " `syftnode data set --require two-thirds` refuses such jobs."
        collusion = (
            f"A sum needs only {threshold} of the {sites} sites, so if {counted(enough, 'other site')} "
            f"{'colludes' if enough == 1 else 'collude'} with the requester, they can open this site's own update."
        )
        return [Caution("serious", collusion + rule), *self.warnings]

    def sections(self, peers: Mapping[str, str], rounds_used: int) -> Sections:
        job = self.job
        sites = [site(name, key, job.site, peers) for name, key in job.participants.items()]
        if job.threshold and not self.terms().other_sites <= peers.keys():
            sites.append("The requester could be posing as an unverified site, which would undo secure aggregation.")
            sites.append("Compare each key with what `syftnode identity` prints for that site's owner.")
        privacy = ["no noise"]
        if dp := job.dp:
            how = f" in all (clip {dp.clip:g}, noise {dp.noise:.3g})" * job.trains
            privacy = [
                f"epsilon {dp.epsilon:.4g} and delta {dp.delta:g}{how}, for each {'person' if dp.of_people else 'row'}"
            ]
            if job.unvetted:
                privacy.append(f"Not vetted, so one row could crash it or steer its time: {'; '.join(job.unvetted)}")
        work = [f"one evaluation, with the loss {job.loss}"]
        if job.trains:
            work = [
                f"{counted(job.rounds, 'round')} of training, of which {rounds_used} "
                f"{'has' if rounds_used == 1 else 'have'} run, with the loss {job.loss}",
                settings_text(job.settings),
            ]
        elif not (job.dp or job.threshold):
            return {"Job": work, **job.told, "Gaps": job.gaps()}
        return {
            "Job": work,
            **job.told,
            "Classes": [", ".join(name[:80] for name in job.classes)] if job.classes else [],
            "Gaps": job.gaps(),
            "Sites": sites,
            "Secure": [f"only sums over at least {job.threshold} sites are opened" if job.threshold else "no"],
            "Privacy": privacy,
        }


_TASKS = "syftnode.jobs.training.tasks"
_PRELOAD = ("torch._dynamo",)  # An optimizer imports it, which takes a second or two.
_UPDATE, _METRICS = "an update of the model", "a model's metrics"


def _measuring(first: StepTerms) -> dict[str, StepTerms]:
    later = {**secure_sum_steps("", _METRICS), "collect": StepTerms(ends_round=True, releases=_METRICS)}
    return {"measure": first, "refine": StepTerms(), **{f"{name}_sums": each for name, each in later.items() if name}}


TRAINING = Kind(
    "training",
    TrainingReview,
    _TASKS,
    label="training",
    steps={
        **secure_sum_steps("round", _UPDATE),
        "collect": StepTerms(ends_round=True, releases=_UPDATE),
        **_measuring(StepTerms(begins_evaluation=True)),
    },
    preload=_PRELOAD,
)
EVALUATION = Kind(
    "evaluation",
    TrainingReview,
    _TASKS,
    label="evaluation",
    steps={
        "evaluate": StepTerms(begins_round=True, ends_round=True, releases=_METRICS),
        **_measuring(StepTerms(begins_round=True)),
    },
    preload=_PRELOAD,
)
