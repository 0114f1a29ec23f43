"""A study as one HTML file that opens offline."""

from protocol.study.report.page import render_report

__all__ = ["render_report"]
