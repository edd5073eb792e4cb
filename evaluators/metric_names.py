"""These names have moved to `evaluators.job`."""

from evaluators.job import GRAPH as GRAPH
from evaluators.job import is_test_metric as is_test_metric
