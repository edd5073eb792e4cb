"""The tasks, by the value of `task` in the config."""

from evaluators.training.task import Task
from evaluators.training.tasks.classes import Classification
from evaluators.training.tasks.labels import Labelling
from evaluators.training.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "classes": Classification,
    "labels": Labelling,
    "regression": Regression,
}
