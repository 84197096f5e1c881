"""Models are fitted on a GPU if there is one. Logs, bundles and serving stay on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


def fitting_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def accelerated(model: nn.Module) -> Iterator[torch.device]:
    """Keep `model` on the fitting device for the block, where the GPU's random stream has the CPU's seed."""
    device = fitting_device()
    with torch.random.fork_rng([device], enabled=torch.cuda.is_available()):
        torch.cuda.manual_seed(torch.initial_seed())
        model.to(device)
        try:
            yield device
        finally:
            model.to("cpu")
