"""Each compares with the library's own run, which has no hook and no pause."""

import random

import pytest

import evo
from evaluators import hooked
from evaluators.errors import ContractError

pytestmark = [
    pytest.mark.xdist_group("neural libraries"),  # they are slow to import
    pytest.mark.filterwarnings("ignore"),
]


def same_weights(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(a.equal(b) for a, b in pairs)


def lightning_parts(package, schedule="cycle", loader=None, stop=False, **settings):
    import importlib

    import numpy as np
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    library = importlib.import_module(package)

    class Module(library.LightningModule):
        def __init__(self):
            super().__init__()
            layers = [torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.3)]
            self.layers = torch.nn.Sequential(*layers, torch.nn.Linear(8, 1))

        def training_step(self, batch):
            noise = random.random() + np.random.random()
            return (self.layers(batch[0] + noise) - batch[1]).square().mean()

        def validation_step(self, batch):
            self.log("val_loss", (self.layers(batch[0]) - batch[1]).square().mean())
            self.log("worsening", float(self.current_epoch))

        def configure_optimizers(self):
            optimizer, schedules = torch.optim.Adam(self.parameters()), torch.optim.lr_scheduler
            if schedule == "plateau":
                plateau = schedules.ReduceLROnPlateau(optimizer, patience=1)
                return [optimizer], [{"scheduler": plateau, "monitor": "worsening"}]
            cycle = schedules.OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": cycle, "interval": "step"}]

    library.seed_everything(0, verbose=False)
    data = TensorDataset(torch.randn(40, 4), torch.randn(40, 1))
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    callbacks = [library.callbacks.EarlyStopping("worsening", patience=3)] if stop else []
    trainer = library.Trainer(accelerator="cpu", callbacks=callbacks, **quiet, **settings)
    training = DataLoader(data, 8, shuffle=True, **(loader(torch) if loader else {}))
    return trainer, Module(), training, DataLoader(data, 40)


def climb_with_lightning(climb, rungs, package="lightning.pytorch", every=1, **settings):
    models = []

    def train(job):
        trainer, model, *loaders = lightning_parts(package, **settings)
        hooked(job, trainer.fit)(model, *loaders)
        models.append(model)

    records = climb(train, rungs, "val_loss", every)
    trainer, unbroken, *loaders = lightning_parts(package, **settings)
    trainer.fit(unbroken, *loaders)
    return records, [same_weights(model, unbroken) for model in models]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"package": "pytorch_lightning", "accumulate_grad_batches": 2, "min_epochs": 5},
        {"schedule": "plateau"},
        {"loader": lambda torch: {"generator": torch.Generator().manual_seed(1)}},
        {"loader": lambda torch: {"num_workers": 1}},
        {"max_epochs": 12, "check_val_every_n_epoch": 2},
    ],
    ids=["plain", "older name", "plateau", "own generator", "loader's workers", "in twos"],
)
def test_lightning_ends_on_the_weights_of_an_unbroken_run(climb, settings):
    records, same = climb_with_lightning(climb, [1, 3, 6], **{"max_epochs": 6} | settings)
    assert [list(record.reports) for record in records] == [[1], [2, 3], [4, 5, 6]]
    assert same == [False, False, True]


def test_lightnings_early_stopping_counts_across_a_pause(climb):
    records, same = climb_with_lightning(climb, [2, 9], max_epochs=9, stop=True)
    assert (list(records[1].reports), records[1].finished_early) == ([3, 4], True)
    assert same == [False, True]


def test_lightning_in_steps_starts_again_rather_than_reshuffle(climb, caplog):
    steps = {"max_steps": 12, "val_check_interval": 4, "check_val_every_n_epoch": None}
    records, same = climb_with_lightning(climb, [4, 12], every=4, **steps)
    assert [list(record.reports) for record in records] == [[4], [4, 8, 12]]
    assert (same, list(records[1].checkpoints)) == ([False, True], [12])
    assert "stop_or_go = true" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_epochs": 2}, "set up for 2 epochs, too few for a search of 6"),
        ({"max_epochs": 6, "check_val_every_n_epoch": 2}, "epoch 1, which it does not validate"),
    ],
)
def test_a_trainer_that_does_not_fit_the_search_is_named(climb, settings, message):
    with pytest.raises(ContractError, match=message):
        climb_with_lightning(climb, [1, 6], **settings)


def transformers_trainer(callbacks=(), **settings):
    import transformers

    def model():
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
        return transformers.BertForSequenceClassification(config)

    draw = random.Random(0)
    data = [{"input_ids": draw.choices(range(20), k=5), "label": n % 2} for n in range(20)]
    settings = {
        "per_device_train_batch_size": 4,
        "learning_rate": 0.01,
        "warmup_steps": 3,
    } | settings
    return transformers.Trainer(
        model_init=model,
        args=transformers.TrainingArguments("own", use_cpu=True, disable_tqdm=True, **settings),
        train_dataset=data,
        eval_dataset=data[:8],
        compute_metrics=lambda _: {"flat": 1.0},
        callbacks=[make(transformers) for make in callbacks],
    )


def climb_with_transformers(climb, rungs, every=1, **settings):
    trainers = []

    def train(job):
        trainers.append(transformers_trainer(**settings))
        hooked(job, trainers[-1].train)()

    records = climb(train, rungs, "eval_loss", every)
    unbroken = transformers_trainer(**settings | {"save_strategy": "no"})
    unbroken.train()
    return records, [same_weights(trainer.model, unbroken.model) for trainer in trainers]


def test_transformers_in_epochs_ends_on_the_weights_of_an_unbroken_run(climb, tmp_path):
    each_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch"}
    records, same = climb_with_transformers(climb, [1, 2, 4], num_train_epochs=4, **each_epoch)
    assert [list(record.reports) for record in records] == [[1], [2], [3, 4]]
    assert same == [False, False, True]
    assert list(tmp_path.glob("own/*")) == []
    assert (records[-1].checkpoints[4] / "model.safetensors").exists()


@pytest.mark.parametrize("accumulation", [1, 2])
def test_transformers_in_steps_does_so_from_within_an_epoch(climb, accumulation):
    steps = {"max_steps": 13, "eval_strategy": "steps", "eval_steps": 2}
    records, same = climb_with_transformers(
        climb, [2, 8, 10, 13], every=2, gradient_accumulation_steps=accumulation, **steps
    )
    assert [list(record.reports) for record in records] == [[2], [4, 6, 8], [10], [12, 13]]
    assert same == [False, False, False, True]


@pytest.mark.parametrize(("epochs", "last"), [(6, 4), (2, 2)], ids=["at a report", "between"])
def test_transformers_early_stopping_counts_across_a_pause(climb, epochs, last):
    records, same = climb_with_transformers(
        climb,
        [1, epochs],
        num_train_epochs=6,
        eval_strategy="epoch",
        metric_for_best_model="flat",
        callbacks=[lambda library: library.EarlyStoppingCallback(3)],
    )
    assert (max(records[1].reports), records[1].finished_early) == (last, True)
    assert (records[1].checkpoints[last] / "model.safetensors").exists()
    assert same == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("library", ["lightning", "transformers"])
def test_stop_or_go_in_steps(tmp_path, monkeypatch, library):
    monkeypatch.chdir(tmp_path)
    starts = []

    def train(job):
        starts.append(job.key)
        if library == "transformers":
            hooked(job, transformers_trainer(max_steps=12, learning_rate=job.config["x"]).train)()
        else:
            steps = {"max_steps": 12, "val_check_interval": 2, "check_val_every_n_epoch": None}
            trainer, *rest = lightning_parts(
                "lightning.pytorch", gradient_clip_val=job.config["x"], **steps
            )
            hooked(job, trainer.fit)(*rest)

    metric = "eval_loss" if library == "transformers" else "val_loss"
    steps = {"epochs": 12, "report_every": 2, "stop_or_go": True, "backend": "inline"}
    space = {"x": {"low": 1e-3, "high": 0.1}}
    run = evo.search(space, train, metric=metric, direction="minimize", budget=6, **steps)
    assert len(starts) == len(set(starts))
    assert set(run.candidates.query("epoch > 0").state) == {"stopped", "full"}
    assert any(run.best.checkpoint.iterdir())
