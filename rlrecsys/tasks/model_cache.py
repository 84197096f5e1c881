"""Fitted models that outlive an interruption, so that a resumed agent meets the same ones."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from safetensors.torch import load_model, save_model
from torch import nn

from rlrecsys.core.files import written_whole
from rlrecsys.core.seeding import seeded

Model = TypeVar("Model", bound=nn.Module)


def cached(scratch: Path | None, name: str, fit: Callable[[], Model], blank: Callable[[], Model]) -> Model:
    """What `fit` gives, unless its weights are in `scratch` already."""
    if scratch is None:
        return fit().eval()
    if (file := weights_file(scratch, name)).exists():
        with seeded(0):
            load_model(model := blank(), file)
        return model.eval()
    keep(model := fit(), file)
    return model.eval()


def weights_file(scratch: Path, name: str) -> Path:
    return scratch / f"{name}.safetensors"


def keep(model: nn.Module, file: Path) -> None:
    file.parent.mkdir(exist_ok=True)
    with written_whole(file) as unfinished:
        save_model(model, str(unfinished))
