"""The HTML report: one file, which loads nothing."""

from evo.reports.page.assembly import is_a_report, render_page

__all__ = ["is_a_report", "render_page"]
