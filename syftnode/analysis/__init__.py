"""The scientist's side of tables, statistics and studies. pandas, SciPy and patsy are imported when first needed."""
