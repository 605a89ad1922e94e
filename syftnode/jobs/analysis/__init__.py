"""A statistic that the node's own code computes, under the disclosure rules or with noise. `stats/` has that code."""
