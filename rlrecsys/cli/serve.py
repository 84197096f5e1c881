"""The commands of the feedback loop: `serve`, `export` and `retrain`."""

from typing import Annotated, Literal

from typer import Option

import rlrecsys
from rlrecsys.cli import options
from rlrecsys.cli.progress import shown_progress
from rlrecsys.core.errors import InputError
from rlrecsys.serving.defaults import API_KEY, LOOPBACK, STORE, WAIT_MINUTES

Store = Annotated[
    str | None,
    Option(metavar="FILE_OR_URL", help=f"SQLite or PostgreSQL. By default ${STORE}, else the run's own."),
]
Wait = Annotated[
    float, Option(min=0, max=1_000_000, help="How long a list waits for feedback before it counts.")
]


def serve(
    run: options.Run,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, Option(help=f"Any but loopback needs ${API_KEY}.")] = LOOPBACK,
    replicas: Annotated[int, Option(min=1)] = 1,
    store: Store = None,
    explore: Annotated[float, Option(min=0, max=1, help="The chance that a slot is drawn at random.")] = 0,
    explore_among: Annotated[int, Option(help="It is drawn from this many of the best items.")] = 50,
    cache: Annotated[
        Literal["state", "time"] | None,
        Option(help="Repeat a user's list until their next feedback (state), or whatever they do (time)."),
    ] = None,
    cache_seconds: Annotated[float, Option(help="The longest that a list is repeated.")] = 60,
    retention_days: Annotated[
        float | None, Option(help="Delete older lists and feedback from the store. By default, never.")
    ] = None,
) -> None:
    """Answer HTTP requests with Ray Serve and gather feedback, until Ctrl-C."""
    rlrecsys.serve(
        run, port, lambda url: print(f"Serving {run} at {url}", flush=True), host=host, replicas=replicas,
        store=store, explore=explore, explore_among=explore_among, cache=cache, cache_seconds=cache_seconds,
        retention_days=retention_days,
    )  # fmt: skip


def export(
    run: options.Run,
    out: options.OutFile,
    store: Store = None,
    wait_minutes: Wait = WAIT_MINUTES,
) -> None:
    """Write the lists that were served, with their feedback, as a log for train and evaluate."""
    with shown_progress():
        exported = rlrecsys.export(run, out, store=store, wait_minutes=wait_minutes)
    print(f"Wrote {exported.rows:,} rows to {out}.")
    if exported.waiting:
        print(f"{exported.waiting:,} lists still wait for feedback. --wait-minutes 0 takes them as they are.")


def retrain(
    run: options.Run,
    out: Annotated[str | None, Option(metavar="RUN", help="Retrain once, into this folder.")] = None,
    log: Annotated[str | None, Option(help="With --out: learn from this log rather than the store.")] = None,
    items: Annotated[
        str | None, Option(metavar="FILE", help="With --out: a catalogue with new or changed items.")
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Retrain again and again, and swap in what proves better, until Ctrl-C.")
    ] = False,
    after_events: Annotated[
        int, Option(min=1, help="With --watch: once this much feedback is new.")
    ] = 10_000,
    after_minutes: Annotated[float, Option(min=0, help="With --watch: or after this long.")] = 1440,
    by: Annotated[
        Literal["visit", "impression", "user"],
        Option(help="With --watch: the reward that must prove better."),
    ] = "visit",
    horizon_days: Annotated[
        float | None, Option(help="With --by user: the period of each user's reward. By default, the run's.")
    ] = None,
    trial: Annotated[
        float | None,
        Option(metavar="SHARE", help="With --watch: A/B test each new model on this share of the users."),
    ] = None,
    store: Store = None,
    wait_minutes: Wait = WAIT_MINUTES,
    seed: options.Seed = 0,
    address: options.Address = None,
) -> None:
    """Go on training from the feedback that a server gathered, with its new users and items."""
    if watch == (out is not None) or (watch and (log or items)):
        raise InputError("give --out to retrain once, or --watch, which takes no --out, --log or --items.")
    if trial is not None and not watch:
        raise InputError("--trial needs --watch. To try one run on some users, POST /admin/split.")
    if out is not None:
        with shown_progress() as progress:
            results = rlrecsys.retrain(
                run,
                out,
                log,
                items=items,
                store=store,
                wait_minutes=wait_minutes,
                seed=seed,
                address=address,
                progress=progress,
            )
        print(f"{results.verdict}\nWrote {out}.")
        return
    for finished in rlrecsys.keep_fresh(
        run, store=store, after_events=after_events, after_minutes=after_minutes, wait_minutes=wait_minutes,
        by=by, horizon_days=horizon_days, trial=trial, seed=seed, address=address,
    ):  # fmt: skip
        print(finished, flush=True)
