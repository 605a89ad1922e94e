"""What an owner can require of every training job on a dataset."""

RULES = {
    "dp": "differential privacy",
    "secure": "secure aggregation",
    "two-thirds": "secure aggregation over more than two thirds of at least three sites",
}
