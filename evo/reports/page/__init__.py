"""The HTML report: one file, which loads nothing."""

from evo.reports.page.assembly import render_page

__all__ = ["render_page"]
