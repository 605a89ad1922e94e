"""A study, as the node sees it."""

from collections.abc import Mapping

import msgspec

from syftnode.jobs import wording
from syftnode.jobs.kind import Caution, Kind, Review, Sections, Terms
from syftnode.protocol.analyses import TITLES


class Scope(msgspec.Struct):
    """What a study allows now, or what an amendment would add to that."""

    datasets: dict[str, list[str]]  # each one's columns
    analyses: list[str]
    members: list[str]
    until: str | None  # its last second, in UTC
    min_cell: int | None


def last_day(until: str) -> str:
    return until.removesuffix("T23:59:59Z")


class StudyReview(Review, kw_only=True):
    id: str
    title: str
    scope: Scope
    site: str
    sites: dict[str, str]  # each one's key, in hex
    amends: str | None = None
    min_cell: int | None = None  # of the study that it amends

    def terms(self) -> Terms:
        return Terms(id=self.id)

    def releases(self) -> list[str]:
        return (
            []
            if self.amends
            else ["the results of those analyses, as often as members ask, and with no more approvals"]
        )

    def judgement(self) -> str:
        return wording.NO_PROOF

    def all_warnings(self) -> list[Caution]:
        return [Caution("grave", wording.WAIVED)] * (1 in (self.scope.min_cell, self.min_cell)) + self.warnings

    def sections(self, peers: Mapping[str, str], rounds_used: int) -> Sections:
        scope = self.scope
        lines = {
            "Members": [", ".join(scope.members)] if scope.members else [],
            "Columns": [f"{name}: {', '.join(columns) or 'none'}" for name, columns in scope.datasets.items()],
            "Analyses": [f"{TITLES[name]} ({name})" for name in scope.analyses],
            "Last day": [last_day(scope.until)] if scope.until else [],
            "Protection": [wording.rules(scope.min_cell)] if scope.min_cell else [],
        }
        if self.amends:
            added = [f"{title}: {line}" for title, own in lines.items() for line in own]
            kept = [f"As before: {wording.rules(self.min_cell)}"] if self.min_cell and not scope.min_cell else []
            return {"Amends": [f"the study {self.title!r} ({self.amends})"], "Adds": added, "Protection": kept}
        return {
            "Study": [
                self.title,
                "It covers no torch program and no training job. You can narrow or end it at any time.",
            ],
            **lines,
            "Sites": wording.sites(self.site, self.sites, peers),
        }


STUDY = Kind(
    "study",
    StudyReview,
    "syftnode.jobs.study.tasks",
    label="study",
    standing=True,
    no_preview="a study computes nothing itself",
)
