"""Programs as evaluators: their process, and how an unedited one is told a candidate and read."""
