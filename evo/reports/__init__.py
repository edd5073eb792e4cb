"""What users see of a search: its summary, live view, frames and HTML report."""
