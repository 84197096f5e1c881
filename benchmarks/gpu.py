"""Fitting and agent training on a GPU, beside the CPU. The timing needs neither Ray nor Polars.

python benchmarks/gpu.py prepare tensors.pt
python benchmarks/gpu.py time tensors.pt [--threads 2] [--batches 1024 16384] [--users 512 16384]
"""

import argparse
import copy
import time
from collections.abc import Callable
from itertools import chain, repeat
from types import SimpleNamespace

import torch

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.slate.ltv import LongTermValue
from rlrecsys.models.descent import descend
from rlrecsys.models.effects.likelihood import Explanation
from rlrecsys.training.replay import passes, take
from rlrecsys.training.sampler import Sampler

Work = Callable[[], int]
"""Does some, and says on how many steps."""


def prepare(file: str) -> None:
    """A shop's log as tensors, with the user model and the world that `train` would fit to it."""
    import rlrecsys
    from rlrecsys.data.splits import Part
    from rlrecsys.models.effects.log import VisitLog
    from rlrecsys.tasks.config import TrainConfig
    from rlrecsys.tasks.slate import SlateTask

    config = TrainConfig.parse(
        {"log": "shop", "user_model": {"updates": 50}}
    )  # its fit does not affect speed
    task = SlateTask(config.reading(rlrecsys.simulate("shop", visits=8000)))
    dataset, model = task.dataset, task.simulators.model
    log = VisitLog(dataset, Part.TRAIN, torch.ones(len(dataset.users), dtype=torch.bool), model.config.memory)
    next(log.batches(1))  # which works out all that it asks of the dataset but these two
    vars(log)["dataset"] = SimpleNamespace(sequences=dataset.sequences, unconfounded=dataset.unconfounded)
    torch.save({"log": log, "model": model, "world": task.simulators.training}, file)


def fitting(prepared: dict, device: str, size: int) -> Work:
    """Batches are cut on the CPU, as in `train`."""
    model, batches = (
        copy.deepcopy(prepared["model"]),
        chain.from_iterable(map(prepared["log"].batches, repeat(size))),
    )
    model.to(device)

    def work() -> int:
        sizes = []

        def loss() -> torch.Tensor:
            sizes.append(len(batch := next(batches)))
            model.placed_vectors = model.posterior.rows(model.posterior.drawn())
            return (
                model.posterior.divergence() - Explanation(model, batch.to(device)).log_likelihood()
            ) / size

        descend(model.parameters(), loss, 5, 1e-4)
        return sum(sizes)

    return work


def learning(prepared: dict, device: str, users: int) -> Work:
    """What one learner does: simulate a fragment, and go through it in batches as large as its users."""
    world, generator = copy.deepcopy(prepared["world"]).to(device), torch.Generator()
    config = LongTermValue.config_class(users=users, batch_size=users)
    agent = LongTermValue(config, Layout.of(world), world.item_features).to(device)
    sampler, optimiser = (
        Sampler(world, users, torch.Generator(device)),
        torch.optim.Adam(agent.parameters(), fused=True),
    )

    def work() -> int:
        steps = len((fresh := sampler.fragment(agent, 0))["done"])
        columns = passes(fresh, rows := int(config.reuse * steps), generator)
        for batch in torch.arange(rows).split(users):
            optimiser.zero_grad()
            agent.loss(Transitions.from_columns(take(columns, batch)), None).mean().backward()
            optimiser.step()
        return steps

    return work


def rate(work: Work, device: str, seconds: float) -> float:
    work()  # warms up
    torch.get_device_module(device).synchronize()
    begun, steps = time.perf_counter(), 0
    while time.perf_counter() - begun < seconds:
        steps += work()
        torch.get_device_module(device).synchronize()
    return steps / (time.perf_counter() - begun)


def compare(given: argparse.Namespace) -> None:
    torch.set_num_threads(given.threads)
    prepared = torch.load(given.file, weights_only=False)
    devices = ["cpu", *["cuda"] * torch.cuda.is_available()]
    names = [f"{given.threads} CPU threads", *(torch.cuda.get_device_name() for _ in devices[1:])]
    print(f"| Steps a second | {' | '.join(names)} |")
    cases = [(f"Fitting, {size:,} steps a batch", fitting, size) for size in given.batches]
    cases += [(f"`ltv`, {users:,} users at once", learning, users) for users in given.users]
    for name, make, size in cases:
        rates = (rate(make(prepared, device, size), device, given.seconds) for device in devices)
        print(f"| {name} | {' | '.join(f'{each:,.0f}' for each in rates)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["prepare", "time"])
    parser.add_argument("file")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batches", type=int, nargs="*", default=[1024, 16384])
    parser.add_argument("--users", type=int, nargs="*", default=[512, 16384])
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    prepare(options.file) if options.action == "prepare" else compare(options)
