"""Rounds of federated training, and the evaluation of a model."""
