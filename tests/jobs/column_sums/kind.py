from syftnode.jobs.kind import Kind, Review, secure_sum_steps


class SumsReview(Review, kw_only=True):
    sites: list[str]

    def sections(self, peers, rounds_used):
        return {"Job": [f"the sum of each column, over the sites {', '.join(self.sites)}"]}


SUMS = Kind("sums", SumsReview, "tests.jobs.column_sums.tasks", "sums", secure_sum_steps("sum", "the columns' sums"))
