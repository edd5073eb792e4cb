"""Seed torch for a block."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the CPU's generator and the device's, and put both back afterwards."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        if device is None or device.type == "cpu":
            yield
            return
        module = torch.get_device_module(device)
        state = module.get_rng_state(device)
        module.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        try:
            yield
        except BaseException:
            with suppress(RuntimeError):  # after a GPU's error this fails too, and would hide it
                module.set_rng_state(state, device)
            raise
        module.set_rng_state(state, device)
