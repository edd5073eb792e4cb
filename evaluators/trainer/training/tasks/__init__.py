"""The tasks, by the value of `task` in the config."""

from evaluators.trainer.training.task import Task
from evaluators.trainer.training.tasks.classes import Classification
from evaluators.trainer.training.tasks.labels import Labelling
from evaluators.trainer.training.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "classes": Classification,
    "labels": Labelling,
    "regression": Regression,
}
