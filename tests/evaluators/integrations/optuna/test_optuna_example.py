"""The example, and Optuna's own callbacks."""

import shutil

import numpy as np
import pytest
from harness import ROOT, wait_until

import evo
from evaluators import from_optuna

EXAMPLE = ROOT / "examples" / "optuna_objective"


def test_the_example_is_killed_and_resumes(project):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=lambda *_: ["runs"])
    process = project.start("--workers", 1, "--budget", 1000)
    wait_until(lambda: len(project.query("SELECT * FROM attempts")) > 3)
    process.kill()
    wait_until(lambda: not project.survivors())
    before = project.trainings("done")
    project.run("--workers", 1, "--budget", round(project.status().spent) + 4)
    run = evo.load(project.directory.path)
    assert project.trainings("done")[: len(before)] == before
    assert (run.state, project.trainings("failed")) == ("finished", [])
    assert run.best.value > 0.8
    assert ("l1_ratio" in run.best.config) == (run.best.config["penalty"] == "elasticnet")
    assert list(run.notes()) == ["zero_weights"]


X = np.random.default_rng(0).normal(size=(200, 3))
Y = X[:, 0] + X[:, 1] ** 2


def lightgbm_objective(trial):
    import lightgbm as lgb
    from optuna_integration.lightgbm import LightGBMPruningCallback

    data = lgb.Dataset(X, Y)
    parameters = {"learning_rate": trial.suggest_float("rate", 0.01, 0.3), "verbosity": -1}
    pruning = LightGBMPruningCallback(trial, "l2", "training")
    booster = lgb.train(parameters, data, 9, valid_sets=[data], callbacks=[pruning])
    return booster.best_score["training"]["l2"]


def xgboost_objective(trial):
    import xgboost as xgb
    from optuna_integration.xgboost import XGBoostPruningCallback

    data, curves = xgb.DMatrix(X, Y), {}
    how = {"evals": [(data, "all")], "evals_result": curves, "verbose_eval": False}
    pruning = XGBoostPruningCallback(trial, "all-rmse")
    xgb.train({"eta": trial.suggest_float("rate", 0.01, 0.3)}, data, 9, callbacks=[pruning], **how)
    return curves["all"]["rmse"][-1]


def lightning_objective(trial):
    import lightning as L
    import torch
    from optuna_integration import PyTorchLightningPruningCallback

    rate = trial.suggest_float("rate", 0.01, 0.3)

    class Model(L.LightningModule):
        def training_step(self, batch):
            pass

        def validation_step(self, batch):
            self.log("loss", (1 - rate) ** (self.current_epoch + 1))

        def configure_optimizers(self):
            pass

    pruning = PyTorchLightningPruningCallback(trial, "loss")
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary"), False)
    trainer = L.Trainer(max_epochs=9, callbacks=[pruning], enable_progress_bar=False, **quiet)
    trainer.fit(Model(), [torch.ones(1)], [torch.ones(1)])
    pruning.check_pruned()
    return trainer.callback_metrics["loss"]


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("objective", [lightgbm_objective, xgboost_objective, lightning_objective])
def test_optunas_pruning_callbacks_prune(objective, tmp_path):
    settings = {"backend": "inline", "dir": tmp_path, "progress": False}
    run = evo.search(None, from_optuna(objective), direction="minimize", budget=12, **settings)
    assert set(run.jobs.status) == {"done"}
    assert set(run.candidates.state) == {"full", "stopped"}
    assert run.best.config["rate"] == run.candidates.query("state == 'full'").rate.max()
