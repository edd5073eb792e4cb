from .check import check_evaluator as check_evaluator
from .integrations.hooks import hooked as hooked
from .integrations.optuna.evaluator import from_optuna as from_optuna
from .job import Job as Job
from .job import Stopped as Stopped
from .trainer.proxies.scores import zero_cost_scores as zero_cost_scores
from .trainer.proxies.tracing import graph_features as graph_features
