"""Trains a small network on scikit-learn's digits. Put your own model and data in its place."""

import pickle

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from evaluators import Job

# A worker imports this file once, so the data is loaded once, however many jobs it runs.
images, labels = load_digits(return_X_y=True)
x_train, x_val, y_train, y_val = train_test_split(images / 16, labels, random_state=0)


def build(job: Job) -> MLPClassifier:
    genes = job.config
    return MLPClassifier(
        hidden_layer_sizes=[genes["width"]] * genes["depth"],
        activation=genes["activation"],
        solver=genes["optimizer"],
        learning_rate_init=genes["lr"],
        momentum=genes.get("momentum", 0.0),  # an inactive gene is absent
        random_state=np.random.RandomState(job.seed),
    )


def train(job: Job) -> None:
    """One stretch of one candidate's training. A promising one comes back for more epochs."""
    if job.checkpoint:
        model = pickle.loads((job.checkpoint / "model.pickle").read_bytes())
    else:
        model = build(job)
    for epoch in job.epochs:  # from the epoch after the checkpoint
        model.partial_fit(x_train, y_train, classes=np.unique(labels))
        val_loss = log_loss(y_val, model.predict_proba(x_val))
        job.report(epoch, val_loss=val_loss, train_loss=model.loss_)
        with job.save() as folder:  # optional; without it, every job starts from epoch 1
            (folder / "model.pickle").write_bytes(pickle.dumps(model))
