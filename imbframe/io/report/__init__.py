"""Writes the HTML page of `evaluate --report`. It needs matplotlib, from the extra `report`."""

from imbframe.io.report.page import write_report

__all__ = ["write_report"]
