"""One run of one method. It prints a line of JSON, and imports torch within its time.

The rivals train on every training image, with classes weighed alike, mirrored and shifted. Only
`fit` has to score the test images and write a model within its time.
"""

import csv
import io
import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.trainer.training.transfer.genes import GENES, SPACE, USUAL_BACKBONE

MOST_PARAMS = 100_000
_RECIPE = {"class_weights": "balanced", "flip": True, "batch_size": 64}
_UNBOUNDED = 100_000
_OPTUNA_EPOCHS = 6


@dataclass
class Run:
    folder: Path
    """Holds data.npz."""
    seconds: float
    seed: int
    device: str
    weights: str | None
    began: float

    @property
    def left(self) -> float:
        return self.began + self.seconds - time.monotonic()

    @cached_property
    def setup(self) -> Any:
        from evaluators.trainer.training.evaluator import open_setup
        from evaluators.trainer.training.hardware import keep_freed_memory
        from evaluators.trainer.training.recipe import TrainingSettings

        keep_freed_memory()
        settings = TrainingSettings(
            data=str(self.folder / "data.npz"),
            data_dir=str(self.folder / "cache"),
            weights=self.weights,
            class_weights="balanced",
        )
        return open_setup(settings, SPACE, self.device)

    def result(self, model: Any, **more: object) -> dict[str, object]:
        from evo.fit.contender import outputs_for

        seconds, test = time.monotonic() - self.began, self.setup.task.load_test()
        right = outputs_for(self.setup, model, test).argmax(1).numpy() == test.targets
        return {"accuracy": 100 * right.mean(), "took": seconds, **more}

    def train(self, network: Any, recipe: dict[str, Any]) -> dict[str, object]:
        import torch

        from evaluators.trainer.training.batches import Feed
        from evaluators.trainer.training.loop import Training

        torch.manual_seed(self.seed)
        built, samples = network(), self.setup.task.load_everything()
        setup = self.setup.with_network(lambda _: built)
        torch.optim.SGD([torch.zeros(1)])  # the first one imports for seconds, which must count
        feed = Feed(samples, setup.device)
        training = Training(setup, feed, _RECIPE | recipe, self.seed, _UNBOUNDED, self.left)
        list(training.run())
        return self.result(training.model, note=f"{training.epochs_done:.1f} epochs")


def fit(run: Run, variant: str) -> dict[str, object]:
    """Its accuracy is that of `predict`, which the card's is checked against."""
    folder, arrays = run.folder, np.load(run.folder / "data.npz")
    flags = ["--from-scratch", "--max-params", MOST_PARAMS] if variant else []
    flags += ["--weights", run.weights] if run.weights and not variant else []
    flags += ["--devices", "cpu"] if run.device == "cpu" else []
    flags += ["--time", f"{run.seconds:g}s", "--seed", run.seed, "--data-dir", folder / "cache"]
    began = time.monotonic()
    said = _evoladder("fit", "data.npz", "--out", "model", *flags, cwd=folder)
    took = time.monotonic() - began
    print(said, file=sys.stderr)
    np.save(folder / "test.npy", arrays["x_test"])
    rows = csv.reader(io.StringIO(_evoladder("predict", "model", "test.npy", cwd=folder)))
    predicted = np.array([int(row[1]) for row in list(rows)[1:]])
    card = (folder / "model/model-card.md").read_text(encoding="utf-8")
    on_card = re.search(r"^\| test \| ([0-9.]+)%", card, re.MULTILINE)
    config = json.loads(card.partition("```json")[2].partition("```")[0])
    accuracy = 100 * (predicted == arrays["y_test"]).mean()
    if on_card and on_card[1] != f"{accuracy:.2f}":
        raise SystemExit(f"The card says {on_card[1]}%, and `predict` gives {accuracy:.2f}%.")
    return {
        "accuracy": accuracy,
        "took": took,
        "note": " ".join(f"{v:.2g}" if isinstance(v, float) else str(v) for v in config.values()),
    }


def _evoladder(*words: object, cwd: Path) -> str:
    command = [sys.executable, "-m", "evo", *map(str, words)]
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def commonest(run: Run, variant: str) -> dict[str, object]:
    arrays = np.load(run.folder / "data.npz")
    right = arrays["y_test"] == np.bincount(arrays["y_train"]).argmax()
    return {"accuracy": 100 * right.mean(), "took": 0}


def plain(run: Run, width: str) -> dict[str, object]:
    """Of width 20, it has 95,000 parameters."""
    from evaluators.trainer.networks import plain

    task = run.setup.task
    return run.train(
        lambda: plain.build(task.train.shape, len(task.output_names), int(width)),
        {"optimizer": "sgd", "lr": 0.1, "weight_decay": 5e-4},
    )


def _resnet(run: Run, resolution: int, outputs: int) -> Any:
    import copy

    from torch import nn

    class Colour(nn.Module):
        def forward(self, images: Any) -> Any:
            return images.expand(-1, 3, -1, -1)

    network = copy.deepcopy(run.setup.backbones[USUAL_BACKBONE].network)
    network.reset_classifier(outputs)
    return nn.Sequential(nn.Upsample(resolution, mode="bilinear"), Colour(), network)


def tuned(run: Run, resolution: str) -> dict[str, object]:
    outputs = len(run.setup.task.output_names)
    recipe = {"optimizer": "adamw", "lr": 1e-3, "weight_decay": 0.05, "label_smoothing": 0.1}
    return run.train(lambda: _resnet(run, int(resolution), outputs), recipe)


def linear(run: Run, resolution: str) -> dict[str, object]:
    """Its penalty is chosen by cross-validation. It takes the time that it needs."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from evo.fit.contender import outputs_for

    setup = run.setup
    model = setup.around(_resnet(run, int(resolution), outputs=0))
    model.width = model.network[-1].num_features
    train, test = setup.task.load_everything(), setup.task.load_test()
    head = LogisticRegression(class_weight="balanced", max_iter=300)
    choice = GridSearchCV(head, {"C": [0.003, 0.03, 0.3]}, scoring="balanced_accuracy", cv=3)
    pipeline = make_pipeline(StandardScaler(), choice)
    pipeline.fit(outputs_for(setup, model, train).numpy(), train.targets)
    took = time.monotonic() - run.began
    right = pipeline.predict(outputs_for(setup, model, test).numpy()) == test.targets
    return {"accuracy": 100 * right.mean(), "took": took}


class _TimeIsUp(Exception):
    pass


def optuna(run: Run, pruner: str) -> dict[str, object]:
    """TPE on the `pretrained` space, with our trainer and its cache of features."""
    import optuna

    from evaluators.trainer.training.batches import Feed
    from evaluators.trainer.training.transfer.training import TransferTraining
    from evo.fit.goal import Goal

    setup, best = run.setup, {}
    metric = Goal.choose(setup.task, None).metric
    train, validation = (Feed(s, setup.device) for s in (setup.task.train, setup.task.validation))

    def stop_if_late() -> None:
        if run.left <= 0:
            raise _TimeIsUp

    def objective(trial: optuna.Trial) -> float:
        stop_if_late()
        config = _suggested(trial)
        training = TransferTraining(setup, train, config, run.seed, _OPTUNA_EPOCHS)
        for epoch in range(1, _OPTUNA_EPOCHS + 1):
            training.run_epoch(epoch)
            value = training.score(validation)[metric]
            if value > best.get("value", -1):  # any epoch counts, also of an unfinished trial
                weights = {k: v.clone() for k, v in training.model.state_dict().items()}
                best.update(value=value, config=config, weights=weights)
            trial.report(value, epoch)
            if training.has_converged:
                break
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    pruners = {
        "median": optuna.pruners.MedianPruner(n_startup_trials=2),
        "halving": optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
    }
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=run.seed, n_startup_trials=5)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruners[pruner])
    setup.stop_if_asked = stop_if_late
    try:
        study.optimize(objective, catch=FloatingPointError)
    except _TimeIsUp:
        note = f"{len(study.trials)} trials begun"
    if not best:
        return commonest(run, "") | {"took": run.seconds, "note": f"{note}, and no epoch ended"}
    model = setup.build(best["config"], run.seed)
    model.load_state_dict(best["weights"])
    return run.result(model, note=note)


def _suggested(trial: Any) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for name, gene in GENES.items():
        if "when" in gene and not config["unfrozen"]:
            continue
        if "choices" in gene:
            config[name] = trial.suggest_categorical(name, gene["choices"])
        else:
            suggest = trial.suggest_int if isinstance(gene["low"], int) else trial.suggest_float
            config[name] = suggest(name, gene["low"], gene["high"], log=gene.get("log", False))
    return config


if __name__ == "__main__":
    method, folder, seconds, seed, device, *weights = sys.argv[1:]
    name, _, variant = method.partition("-")
    run = Run(
        Path(folder), float(seconds), int(seed), device, next(iter(weights), None), time.monotonic()
    )
    kinds = {kind.__name__: kind for kind in (fit, commonest, plain, tuned, linear, optuna)}
    print(json.dumps(kinds[name](run, variant)))
