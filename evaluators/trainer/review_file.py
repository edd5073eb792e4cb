"""The review's name in a checkpoint, so that `status` can look for one without loading pydantic."""

REVIEW_FILE = "review.json"
