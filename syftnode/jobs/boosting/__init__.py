"""Boosted trees, grown with other sites on one approval. `boosting/` has that code."""
