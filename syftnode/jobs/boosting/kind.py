"""A boosting job, as the node sees it."""

from collections.abc import Mapping

from syftnode.jobs import wording
from syftnode.jobs.kind import Kind, Review, Sections, StepTerms, Terms

_RUNS = 2  # It starts again, with the same result, after a hold at any site or a lost connection.


class BoostingReview(Review, kw_only=True):
    sentences: list[str]
    leaves: list[str]
    site: str
    sites: dict[str, str]  # each one's key, in hex
    training_sites: int
    min_cell: int
    steps: int  # of one run, at most
    cohorts: tuple[str, ...] = ()  # in words, unless one of them has all rows
    settings: str = ""

    def terms(self) -> Terms:
        unmet = {"dp": "boosted trees have no noise, so train a torch model with dp=sy.DP(...)"}
        if self.training_sites < 2:
            unmet["secure"] = "train on more sites"
        if self.training_sites < 3:
            unmet["two-thirds"] = "train on more sites"
        others = frozenset(key for name, key in self.sites.items() if name != self.site)
        return Terms(repeatable=True, unmet=unmet, other_sites=others, most_releases=_RUNS * self.steps)

    def statements(self) -> list[str]:
        return [*self.sentences, f"smallest group {self.min_cell}", self.settings]

    def details(self) -> Sections:
        return {"Settings": [self.settings] * bool(self.settings)}

    def judgement(self) -> str:
        return (
            "There is no noise, and so no proof. A model remembers its training rows: somebody who knows a person's "
            "values may be able to tell that they took part, and what their outcome was. Two leaves can differ by one "
            "person. Many deep trees on few people remember most."
        )

    def protection(self, peers: Mapping[str, str]) -> list[str]:
        lines = [
            "The sites choose every question themselves, from sums that they sign. The requester cannot read those "
            "sums, or change them.",
            f"The node allows {_RUNS * self.steps:,} steps in all, which is enough to start again once.",
        ]
        if self.min_cell == 1:
            return ["The disclosure rules are waived, so a leaf may have a single person.", *lines]
        return [
            f"Each leaf, and each side of each question, has at least {self.min_cell} people over all sites. A "
            "threshold is a round number between two groups of that size, and never a minimum or a maximum. Scores, "
            "sizes and figures are rounded.",
            f"The job is held for you if a cohort has fewer than {self.min_cell} people here, or differs by so few "
            "from an earlier release.",
            *lines,
        ]

    def sections(self, peers: Mapping[str, str], rounds_used: int) -> Sections:
        trust = [
            "A total can be about one person. A site that changed its node's code to keep the totals could piece rows "
            "together, and so could a requester who poses as a site. Approve only if you trust every site here.",
            *["With so few sites, another can work out this node's own sums from a total."] * (self.training_sites < 3),
        ]
        return {
            "Model": self.sentences,
            "People": [f"Of those, it uses {'; and '.join(self.cohorts)}."] * bool(self.cohorts),
            "Leaves": self.leaves,
            "Sites": wording.sites(self.site, self.sites, peers) + trust * (len(self.sites) > 1),
        }


BOOSTING = Kind(
    "boosting",
    BoostingReview,
    "syftnode.jobs.boosting.tasks",
    label="boosting",
    steps={
        "start": StepTerms(begins_round=True),
        "round": StepTerms(releases="sums that only the sites can read, and at the end the trees and their figures"),
    },
    remembers=True,
    no_preview="its trees are grown with the other sites",
    preload=("scipy.sparse",),
)
