"""Random streams that never overlap and never touch the caller's."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A seed of its own for each purpose. Adding an offset instead would let runs share streams."""
    keys = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return int(np.random.SeedSequence(seed, spawn_key=keys).generate_state(1)[0])


def generator_for(seed: int, *purpose: str | int, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(seed, *purpose))


def at_most(values: torch.Tensor, limit: int, generator: torch.Generator) -> torch.Tensor:
    """Up to `limit` of `values`, drawn without replacement."""
    return values[torch.randperm(len(values), generator=generator)[:limit]]


@contextmanager
def seeded(seed: int, *purpose: str | int) -> Iterator[None]:
    """Seed torch's global stream, which initial weights and dropout use, and put it back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, *purpose))
        yield
