"""Reads tabular files in batches: CSV, TSV, JSON Lines, Parquet, ARFF and KEEL."""

from imbframe.io.tables.options import TableOptions
from imbframe.io.tables.table import Table, open_table
from imbframe.values.columns import Column

__all__ = ["Column", "Table", "TableOptions", "open_table"]
