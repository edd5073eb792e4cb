"""The trainer's part for the `pretrained` space. This module does not import torch."""
