"""The one parser of values, for files, messages and DataFrames."""
