"""The coordinator's side of federated training."""
