"""What a number's name says of it: that it is of the test set, or describes a graph."""

import functools
import re

GRAPH = "graph:"
"""Begins the name of a score that describes a candidate, and does not say that more is better."""

# Runs of letters, also split where camel case begins a word.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_MEASURE = r"acc(?:uracy)?|loss|err(?:or)?|score|auc|f|r?mse|mae|ppl|perplexity|top"
_TEST_WORD = re.compile(rf"(?:{_MEASURE})?test(?:ing|set|data)?(?:{_MEASURE})?")


@functools.lru_cache(maxsize=4096)
def is_test_metric(name: str) -> bool:
    """True of `test_loss`, `Test/acc`, `loss_test` and `testAcc`, but not of `latest_loss`."""
    words = [*_WORD.findall(name), *re.findall("[a-z]+", name.lower())]
    return any(_TEST_WORD.fullmatch(word.lower()) for word in words)
