"""The analyses that a study can name, each with what a steward is told it is."""

TITLES = {
    "count": "counts",
    "describe": "means, deviations and quartiles",
    "table_one": "tables of baseline characteristics",
    "crosstab": "cross-tables",
    "histogram": "histograms",
    "corr": "correlations",
    "ttest": "t tests",
    "chi2": "chi-squared tests",
    "glm": "linear, logistic and Poisson regression",
    "evaluate": "a regression's accuracy on other rows",
    "cox": "Cox regression",
    "kaplan_meier": "survival curves",
}
