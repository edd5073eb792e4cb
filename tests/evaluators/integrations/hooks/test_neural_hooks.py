"""The library's own call, with no hook and no pause, says what each result must be."""

import copy
import gc
import importlib
import os
import random
import signal
from pathlib import Path

import numpy as np
import pytest

import evo
from evaluators import hooked
from evaluators.errors import ContractError
from evaluators.job import StopRequested

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
]

MORE_DRAWS = int(os.environ.get("HOOK_DRAWS", 0))


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Transformers collects garbage at each training, which takes long among all these modules."""
    importlib.import_module("transformers.trainer")
    gc.freeze()


def same(one, other):
    return one.keys() == other.keys() and all(one[name].equal(other[name]) for name in one)


def drawn(seed, harmless, others):
    """Each feature comes up in some seed's draw, with others that are drawn for it."""
    draw, names = random.Random(seed), [*harmless, *others]
    features = {names[seed % len(names)], *draw.sample(harmless, 2)}
    if seed >= len(names) and draw.random() < 0.5:
        features.add(draw.choice(others))
    return features, [*sorted(draw.sample(range(1, 6), 2)), 6]


LIGHTNING_PAUSES_WITH = [
    *("older name", "plateau", "accumulation", "min_epochs", "own generator", "loader's workers"),
    *("early stopping", "data module", "noisy data", "torchmetrics", "twice an epoch", "defaults"),
]
LIGHTNING_STAYS_WITH = [
    *("swa", "swa with batch norm", "ema", "own callback", "max_steps", "persistent workers"),
    *("counting module", "every fourth epoch", "uneven validation", "path in hparams", "best"),
]


def lightning_parts(features=(), unseeded=False, step=lambda module: None, **settings):
    import torch
    import torchmetrics
    from torch.utils.data import DataLoader, TensorDataset, random_split

    package = "pytorch_lightning" if "older name" in features else "lightning.pytorch"
    library = importlib.import_module(package)
    kinds = library.callbacks

    class Module(library.LightningModule):
        def __init__(self):
            super().__init__()
            norm = torch.nn.Identity if "swa" in features else torch.nn.BatchNorm1d
            layers = [torch.nn.Linear(4, 8), norm(8), torch.nn.Dropout(0.3)]
            self.layers = torch.nn.Sequential(*layers, torch.nn.Linear(8, 1))
            self.error, self.count = torchmetrics.MeanAbsoluteError(), 1
            self.save_hyperparameters({"data": Path() if "path in hparams" in features else "."})

        def training_step(self, batch):
            step(self)
            self.count += "counting module" in features
            output = self.layers(batch[0] + (random.random() + np.random.random()) / self.count)
            if "torchmetrics" in features:
                self.error(output, batch[1])
                self.log("error", self.error, on_epoch=True)
            return (output - batch[1]).square().mean()

        def validation_step(self, batch):
            self.log("val_loss", (self.layers(batch[0]) - batch[1]).square().mean())
            self.log("worsening", float(self.current_epoch))

        def configure_optimizers(self):
            optimizer, schedules = torch.optim.Adam(self.parameters()), torch.optim.lr_scheduler
            if "plateau" in features:
                plateau = schedules.ReduceLROnPlateau(optimizer, patience=1)
                config = {"scheduler": plateau, "monitor": "worsening", "strict": False}
                return [optimizer], [config]
            cycle = schedules.OneCycleLR(
                optimizer, 0.1, self.trainer.estimated_stepping_batches + 9
            )
            return [optimizer], [{"scheduler": cycle, "interval": "step"}]

    class Noisy(TensorDataset):
        noise = np.random.default_rng(0)

        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + self.noise.normal(), y

    class BackToTheSecondEpoch(library.Callback):
        def on_train_epoch_end(self, trainer, module):
            if trainer.current_epoch < 2:
                self.weights = copy.deepcopy(module.state_dict())

        def on_fit_end(self, trainer, module):
            module.load_state_dict(self.weights)

    def loader(data):
        workers = bool({"loader's workers", "persistent workers"} & set(features))
        how = {"num_workers": int(workers), "persistent_workers": "persistent workers" in features}
        own = torch.Generator().manual_seed(1) if "own generator" in features else None
        return DataLoader(data, 8, shuffle=True, generator=own, **how)

    class Data(library.LightningDataModule):
        def train_dataloader(self):
            return loader(random_split(training, [32, 0])[0])

        def val_dataloader(self):
            return validation

    library.seed_everything(0, verbose=False)
    tensors = torch.randn(32, 4) + (random.SystemRandom().random() * unseeded), torch.randn(32, 1)
    training = (Noisy if "noisy data" in features else TensorDataset)(*tensors)
    validation = DataLoader(TensorDataset(*tensors), 32)
    callbacks = {
        "early stopping": kinds.EarlyStopping("worsening", patience=3, strict=False),
        "swa": kinds.StochasticWeightAveraging(0.05, 2),
        "swa with batch norm": kinds.StochasticWeightAveraging(0.05, 2),
        "ema": kinds.WeightAveraging(avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.7)),
        "own callback": BackToTheSecondEpoch(),
        "best": kinds.ModelCheckpoint("models", "best", monitor="val_loss"),
    }
    if "swa" in features:
        del callbacks["swa with batch norm"]
    options = {
        "accumulation": {"accumulate_grad_batches": 3},
        "min_epochs": {"min_epochs": 5},
        "twice an epoch": {"val_check_interval": 0.5},
        "uneven validation": {"val_check_interval": 3},
        "every fourth epoch": {"check_val_every_n_epoch": 4},
        "max_steps": {"max_steps": 11},
        "defaults": {"logger": True, "enable_checkpointing": True},
        "best": {"enable_checkpointing": True},
    }
    usual = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    usual |= {"max_epochs": 6, "accelerator": "cpu", "enable_model_summary": False}
    usual |= {k: v for name, some in options.items() if name in features for k, v in some.items()}
    chosen = [callback for name, callback in callbacks.items() if name in features]
    trainer = library.Trainer(callbacks=chosen, **usual | settings)
    data = [Data()] if "data module" in features else [loader(training), validation]
    return trainer, Module(), data, tensors


def climb_with_lightning(climb, rungs, features=(), how=(), **settings):
    """The records, and the last job's Trainer and data."""
    parts = []

    def train(job):
        trainer, model, data, _ = parts[:] = lightning_parts(features, **settings)
        hooked(job, trainer.fit)(model, *data)

    return climb(train, rungs, "val_loss", **dict(how)), parts[0], parts[-1]


def unhooked_lightning(features=(), **settings):
    trainer, model, data, _ = lightning_parts(features, **settings)
    trainer.fit(model, *data)
    return trainer


def saved_weights(folder):
    import torch

    return torch.load(folder / "last.ckpt", weights_only=False)["state_dict"]


def loss_of(weights, features, tensors):
    model = lightning_parts(features)[1]
    model.load_state_dict(weights)
    return (model.eval().layers(tensors[0]) - tensors[1]).square().mean().item()


@pytest.mark.parametrize(
    "seed", range(len(LIGHTNING_PAUSES_WITH + LIGHTNING_STAYS_WITH) + MORE_DRAWS)
)
def test_lightning_gives_what_its_own_call_gives(climb, seed):
    features, rungs = drawn(seed, LIGHTNING_PAUSES_WITH, LIGHTNING_STAYS_WITH)
    records, trainer, tensors = climb_with_lightning(climb, rungs, features)
    own, last = unhooked_lightning(features), records[-1]
    weights = own.lightning_module.state_dict()
    assert same(trainer.lightning_module.state_dict(), weights)
    assert same(saved_weights(last.checkpoints[max(last.reports)]), weights)
    assert last.last_report["val_loss"] == pytest.approx(loss_of(weights, features, tensors))
    assert trainer.global_step == own.global_step
    may_pause = features.isdisjoint(LIGHTNING_STAYS_WITH)
    assert [record.goes_on_in_place for record in records] == [not may_pause] * len(records)
    if "best" in features:
        assert (
            trainer.checkpoint_callback.best_model_score == own.checkpoint_callback.best_model_score
        )


@pytest.mark.parametrize("feature", ["plateau", "ema", "uneven validation"])
def test_lightning_saves_the_best_epoch_with_its_own_score(climb, feature):
    records, _, tensors = climb_with_lightning(climb, [2, 6], {feature}, {"score": "best"})
    for record in records:
        epoch = min(record.reports, key=lambda epoch: record.reports[epoch]["val_loss"])
        loss = loss_of(saved_weights(record.checkpoints[epoch]), {feature}, tensors)
        assert loss == pytest.approx(record.reports[epoch]["val_loss"])


def test_state_that_a_module_gains_late_is_not_lost(climb):
    def freeze(module):
        if module.current_epoch == 1:
            module.layers[0].requires_grad_(False)

    records, trainer, _ = climb_with_lightning(climb, [1, 3, 6], step=freeze)
    own = unhooked_lightning(step=freeze)
    assert [record.goes_on_in_place for record in records] == [False, False, True]
    assert same(trainer.lightning_module.state_dict(), own.lightning_module.state_dict())


def test_lightning_does_not_resume_on_other_data(climb):
    records, *_ = climb_with_lightning(climb, [1, 6], unseeded=True)
    assert [list(record.reports) for record in records] == [[1], [1, 2, 3, 4, 5, 6]]


def test_lightning_never_runs_code_from_a_checkpoint(climb, tmp_path):
    import torch

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    def between(folder):
        torch.save(torch.load(folder / "last.ckpt") | {"trap": Trap()}, folder / "last.ckpt")

    records, *_ = climb_with_lightning(climb, [1, 6], how={"between": between})
    assert records[-1].goes_on_in_place
    assert not (tmp_path / "sprung").exists()


def test_a_stop_in_place_ends_lightning_in_spite_of_min_epochs(climb):
    (record,), trainer, _ = climb_with_lightning(climb, [1, 2], {"ema", "min_epochs"}, {"full": 6})
    assert (list(record.reports), record.finished_early, trainer.global_step) == ([1, 2], False, 8)


def test_each_lightning_job_writes_to_a_folder_of_its_own(climb):
    trainers = [
        climb_with_lightning(climb, [2], {"best", "defaults"}, max_epochs=2)[1] for _ in "ab"
    ]
    models = {Path(trainer.checkpoint_callback.best_model_path) for trainer in trainers}
    assert models == {path.resolve() for path in Path("models").glob("candidate-0-*/best.ckpt")}
    assert len(models) == len(list(Path("lightning_logs").glob("candidate-0-*"))) == 2


def press_ctrl_c(module):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (press_ctrl_c, StopRequested),
        (lambda module: signal.raise_signal(signal.SIGTERM), StopRequested),
        (lambda module: exit(3), SystemExit),
    ],
)
def test_only_an_interruption_of_lightning_is_taken_for_one(climb, step, error):
    with pytest.raises(error):
        climb_with_lightning(climb, [6], step=step)


def test_a_trainer_too_short_for_the_search_is_named(climb):
    with pytest.raises(ContractError, match="set up for 2 epochs, too few for a search of 6"):
        climb_with_lightning(climb, [1, 6], max_epochs=2)


TRANSFORMERS_PAUSES_WITH = [
    *("each epoch", "every other step", "accumulation", "max_steps", "plateau", "early stopping"),
    *("eval_on_start", "logging", "given model"),
]
TRANSFORMERS_STAYS_WITH = [
    *("best model", "own callback", "counting collator", "persistent workers", "streamed"),
    *("random collator", "seeded collator", "by length"),
]


def transformers_trainer(features=(), **settings):
    import torch
    import transformers

    def model():
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
        return transformers.BertForSequenceClassification(config)

    class Collator:
        def __init__(self):
            self.calls, self.noise = 0, np.random.default_rng(0)

        def __call__(self, rows):
            batch = transformers.default_data_collator(rows)
            self.calls += "counting collator" in features
            shift = torch.randint(3, ()) if "random collator" in features else self.calls
            shift += self.noise.integers(3) if "seeded collator" in features else 0
            return batch | {"input_ids": (batch["input_ids"] + shift) % 20}

    class Shrinking(transformers.TrainerCallback):
        evaluations = 0

        def on_evaluate(self, *_, **__):
            self.evaluations += 1

        def on_train_end(self, *_, model, **__):
            model.classifier.weight.data /= 2 + self.evaluations

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(data)

    draw = random.Random(0)
    data = [{"input_ids": draw.choices(range(20), k=5), "label": n % 2} for n in range(28)]
    each_epoch = {"eval_strategy": "epoch"}
    options = {
        "each epoch": each_epoch,
        "every other step": {"eval_strategy": "steps", "eval_steps": 2},
        "accumulation": {"gradient_accumulation_steps": 2},
        "max_steps": {"max_steps": 13},
        "streamed": {"max_steps": 13},
        "plateau": each_epoch
        | {"lr_scheduler_type": "reduce_lr_on_plateau", "lr_scheduler_kwargs": {"patience": 0}},
        "early stopping": each_epoch | {"metric_for_best_model": "flat"},
        "eval_on_start": {"eval_on_start": True},
        "logging": {"logging_steps": 3},
        "best model": each_epoch | {"save_strategy": "epoch", "load_best_model_at_end": True},
        "persistent workers": {"dataloader_num_workers": 1, "dataloader_persistent_workers": True},
        "by length": {"train_sampling_strategy": "group_by_length"},
    }
    usual = {"per_device_train_batch_size": 4, "learning_rate": 0.03, "num_train_epochs": 4}
    usual |= {"save_strategy": "no", "use_cpu": True, "disable_tqdm": True}
    usual |= {k: v for name, some in options.items() if name in features for k, v in some.items()}
    callbacks = {
        "early stopping": transformers.EarlyStoppingCallback(2),
        "own callback": Shrinking(),
    }
    transformers.set_seed(0)
    return transformers.Trainer(
        **{"model": model()} if "given model" in features else {"model_init": model},
        args=transformers.TrainingArguments("own", **usual | settings),
        train_dataset=Stream() if "streamed" in features else data[:20],
        eval_dataset=data[20:],
        data_collator=Collator(),
        compute_metrics=lambda _: {"flat": 1.0},
        callbacks=[callback for name, callback in callbacks.items() if name in features],
    )


def check_transformers(climb, rungs, features, **settings):
    """Compare the hooked call with the Trainer's own, and give the jobs' records."""
    from safetensors.torch import load_file

    calls = []

    def train(job):
        trainer = transformers_trainer(features, **settings)
        calls.append((trainer, hooked(job, trainer.train)()))

    def history(trainer):
        names = ("step", "loss", "eval_loss", "learning_rate", "total_flos")
        return [[entry.get(name) for name in names] for entry in trainer.state.log_history]

    records = climb(train, rungs, "eval_loss")
    assert list(Path().glob("own/*")) == []
    (trainer, output), last, own = (
        calls[-1],
        records[-1],
        transformers_trainer(features, **settings),
    )
    assert output[:2] == own.train()[:2]
    assert history(trainer) == history(own)
    assert same(trainer.model.state_dict(), own.model.state_dict())
    saved = load_file(last.checkpoints[max(last.reports)] / "model.safetensors")
    assert same(saved, own.model.state_dict())
    at_the_end = [row[2] for row in history(own) if row[0] == own.state.global_step]
    if {"best model", "own callback"} & set(features) or not any(at_the_end):
        at_the_end = [own.evaluate()["eval_loss"]]
    assert last.last_report["eval_loss"] in at_the_end
    return records


@pytest.mark.parametrize(
    "seed", range(len(TRANSFORMERS_PAUSES_WITH + TRANSFORMERS_STAYS_WITH) + MORE_DRAWS)
)
def test_transformers_gives_what_its_own_call_gives(climb, seed):
    features, rungs = drawn(seed, TRANSFORMERS_PAUSES_WITH, TRANSFORMERS_STAYS_WITH)
    records = check_transformers(climb, rungs, features)
    may_pause = features.isdisjoint(TRANSFORMERS_STAYS_WITH)
    assert [record.goes_on_in_place for record in records] == [not may_pause] * len(records)


@pytest.mark.parametrize("feature", ["random collator", "seeded collator", "by length"])
def test_transformers_pauses_random_loading_between_epochs(climb, feature):
    records = check_transformers(climb, [1, 2, 4], {feature}, save_strategy="epoch")
    assert [list(record.reports) for record in records] == [[1], [2], [3, 4]]


def test_a_last_batch_that_was_loaded_ahead_does_not_pass_for_fixed_data(climb):
    two_an_epoch = {"per_device_train_batch_size": 10, "num_train_epochs": 3}
    (record,) = check_transformers(climb, [1, 2], {"random collator"}, **two_an_epoch)
    assert record.goes_on_in_place


@pytest.mark.slow
@pytest.mark.parametrize("stop_or_go", [False, True])
@pytest.mark.parametrize("library", ["lightning", "transformers"])
def test_a_search_in_place_stops_some_and_finishes_others(
    tmp_path, monkeypatch, library, stop_or_go
):
    monkeypatch.chdir(tmp_path)

    def train(job):
        if library == "transformers":
            settings = {"max_steps": 12, "learning_rate": job.config["x"]}
            hooked(job, transformers_trainer({"own callback"}, **settings).train)()
        else:
            steps = {"max_steps": 12, "val_check_interval": 2, "check_val_every_n_epoch": None}
            trainer, model, data, _ = lightning_parts(gradient_clip_val=job.config["x"], **steps)
            hooked(job, trainer.fit)(model, *data)

    metric = "eval_loss" if library == "transformers" else "val_loss"
    steps = {"epochs": 12, "report_every": 2, "stop_or_go": stop_or_go, "backend": "inline"}
    space = {"x": {"low": 1e-3, "high": 0.1}}
    run = evo.search(space, train, metric=metric, direction="minimize", budget=6, **steps)
    assert set(run.candidates.query("epoch > 0").state) == {"stopped", "full"}
    assert any(run.best.checkpoint.iterdir())
