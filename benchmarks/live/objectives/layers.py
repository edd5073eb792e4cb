"""PyTorch, with a varying number of layers and pruning: accuracy on Fashion-MNIST."""

import optuna
import torch
from torch import nn

from benchmarks.live.objectives.data import images

X, Y = (torch.from_numpy(array) for array in images())
X = nn.functional.avg_pool2d(X, 2).flatten(1)
EPOCHS, BATCHES, BATCH_SIZE, VALIDATION = 10, 20, 128, 2000


def network(trial):
    layers, inputs = [], X.shape[1]
    for number in range(trial.suggest_int("layers", 1, 3)):
        width = trial.suggest_int(f"width_{number}", 4, 128)
        dropout = trial.suggest_float(f"dropout_{number}", 0.0, 0.5)
        layers += [nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout)]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, 10))


def objective(trial):
    torch.manual_seed(0)
    model = network(trial)
    kind = trial.suggest_categorical("optimiser", ["Adam", "RMSprop", "SGD"])
    rate = trial.suggest_float("lr", 1e-5, 1e-1, log=True)
    optimiser = getattr(torch.optim, kind)(model.parameters(), lr=rate)
    for epoch in range(EPOCHS):
        model.train()
        for rows in torch.randint(len(X) - VALIDATION, (BATCHES, BATCH_SIZE)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(X[rows]), Y[rows]).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            accuracy = (model(X[-VALIDATION:]).argmax(1) == Y[-VALIDATION:]).float().mean().item()
        trial.report(accuracy, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return accuracy
