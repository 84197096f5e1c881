"""The commands that lead from a log to a run."""

import json
from typing import Annotated, Any

from typer import Argument, Option

import rlrecsys
from rlrecsys.cli import options, printing
from rlrecsys.cli.progress import shown_progress

Env = Annotated[str | None, Option(metavar="NAME_OR_YAML", help="A known world, such as shop.")]


def demo(
    out: Annotated[str | None, Option(help="Keep the run in this folder.")] = None, seed: options.Seed = 0
) -> None:
    """Simulate a shop, train from its log, score in the true shop, and serve."""
    with shown_progress() as progress:
        shown = rlrecsys.demo(out, seed, progress)
    printing.show_demo(shown)


@options.with_settings
def inspect(
    settings: dict[str, Any],
    log: options.Log,
    as_json: options.AsJson = False,
    task: Annotated[str | None, Option(help="With basket, read the log as baskets.")] = None,
) -> None:
    """Say what was understood of a log."""
    # Pydantic is too slow to import for --help.
    from rlrecsys.core.settings import nested
    from rlrecsys.data.options import DataOptions

    data = DataOptions.parse(nested(settings)["data"], "data")
    with shown_progress():
        summary = rlrecsys.inspect(log, task, **data.model_dump(exclude_unset=True))
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        printing.show_summary(summary)


@options.with_settings
def train(
    settings: dict[str, Any],
    out: Annotated[str, Option(metavar="RUN", help="The folder to write.")],
    log: Annotated[str | None, Argument(help="A file, folder or glob.")] = None,
    env: Env = None,
    task: Annotated[str | None, Option(help="slate, basket or chain. By default, slate.")] = None,
    algo: Annotated[str | None, Option(help="By default, RL if it proves better than click-greedy.")] = None,
    k: Annotated[
        int | None, Option("-k", help="Slate size. By default the log's usual one, else 10.")
    ] = None,
    horizon_days: Annotated[
        float | None,
        Option(min=0, help="Optimise each user's reward over so many days; 0 is the visit alone."),
    ] = None,
    seed: options.Seed = 0,
    resume: options.Resume = False,
    address: options.Address = None,
) -> None:
    """Train a recommender from a log, or an agent in a known world."""
    with shown_progress() as progress:
        results = rlrecsys.train(
            log,
            out,
            env=env,
            task=task,
            algo=algo,
            k=k,
            horizon_days=horizon_days,
            seed=seed,
            settings=settings,
            resume=resume,
            address=address,
            progress=progress,
            understood=printing.show_summary,
        )
    printing.show_run(results, out)


def simulate(
    out: options.OutFile,
    env: Env = "shop",
    visits: Annotated[int, Option(min=1)] = 20_000,
    noise: Annotated[float, Option(min=0, help="The temperature of the logging policy.")] = 1.0,
    seed: options.Seed = 0,
) -> None:
    """Write a log from a known world."""
    with shown_progress():
        log = rlrecsys.simulate(env or "shop", out, visits=visits, noise=noise, seed=seed)
    print(f"Wrote {len(log):,} rows to {out}.")
