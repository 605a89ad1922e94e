"""A noised query, as the node sees it."""

from collections.abc import Mapping

from syftnode.jobs.kind import Kind, Review, Sections, StepTerms, Terms
from syftnode.privacy.privacy_filter import Charge


class QueryReview(Review, kw_only=True):
    epsilon: float
    of_people: bool = False
    sentence: str = ""  # such as "A noised mean of age, with values limited to between 0 and 100"

    def terms(self) -> Terms:
        return Terms(cost=Charge(self.epsilon), unmet={})

    def sections(self, peers: Mapping[str, str], rounds_used: int) -> Sections:
        return {"Privacy": [f"epsilon {self.epsilon:g}, for each {'person' if self.of_people else 'row'}"]}


QUERY = Kind(
    "query",
    QueryReview,
    "syftnode.jobs.query.tasks",
    label="query",
    steps={"answer": StepTerms(begins_round=True, ends_round=True, releases="a noised answer")},
    immediate=True,
    preload=("opendp.measurements", "pyarrow", "syftnode.datasets.arrow"),
    no_preview="a query is answered as it is filed",
)
