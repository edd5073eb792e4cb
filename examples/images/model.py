"""A network of your own. The trainer gives it proxies, curves, checkpoints and export."""

from torch import nn

CLASSES = 3


def build(config):
    layers, channels = [], 3
    for _ in range(config["blocks"]):
        layers += [
            nn.Conv2d(channels, config["channels"], config["kernel"], padding="same", bias=False),
            nn.BatchNorm2d(config["channels"]),
            nn.ReLU(),
        ]
        channels = config["channels"]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)]
    return nn.Sequential(*layers, *head)
