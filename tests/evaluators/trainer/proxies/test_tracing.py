import torch
from torch import nn
from torch.nn import functional

from evaluators import graph_features
from evaluators.trainer.networks import BUILDERS


def features(model, *shape):
    found = graph_features(model, torch.ones(1, *shape))
    return {name.removeprefix("graph:"): value for name, value in found.items() if value}


class Branchy(nn.Module):
    """With a branch on a value, calls in place, and a layer that leads nowhere."""

    def __init__(self):
        super().__init__()
        self.wide, self.depthwise = nn.Conv2d(2, 4, 5, 2, 2), nn.Conv2d(4, 4, 3, 1, 1, groups=4)
        self.dead, self.last = nn.Conv2d(4, 99, 7, 1, 3), nn.Linear(4, 3)

    def forward(self, x):
        x = functional.relu(self.wide(x), inplace=True)
        unused = self.dead(x)
        if x.sum() >= 0:
            x += self.depthwise(x)
        x = x + torch.zeros_like(unused)[:, :4]
        return {"aux": unused, "logits": self.last(functional.max_pool2d(x, 4).flatten(1))}


def test_it_follows_any_python_and_counts_only_what_reaches_the_output():
    assert features(Branchy(), 2, 8, 8) == {
        **dict.fromkeys(("convolutions", "depthwise", "linear", "pooling"), 1),
        "activations": 1,
        "merges": 1,
        "shortest_path": 2,
        "longest_path": 3,
        "mean_path": 2.5,
        "log_paths": 1,
        "reach": 6,
        "strides": 2,
        "widest": 4,
    }


def test_attention_and_recurrent_layers_count_once_each():
    class Sequence(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
            self.lstm = nn.LSTM(4, 4, batch_first=True)

        def forward(self, x):
            return self.lstm(self.encoder(x))[0][:, -1]

    found = features(Sequence(), 5, 4)
    assert [found[name] for name in ("attention", "recurrent", "linear", "norms")] == [1, 1, 2, 2]


def test_cells_that_compute_the_same_have_the_same_features():
    first, twin, other = (
        features(BUILDERS["transnas-micro"](f"64-41414-{cell}", 1, 2, width=2, depth=1), 1, 8, 8)
        for cell in ("3_00_010", "3_22_010", "3_00_030")
    )
    assert first == twin != other
