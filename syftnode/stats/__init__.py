"""The statistics, as rounds that the sites and the coordinator all go through. `rounds.py` explains them."""
