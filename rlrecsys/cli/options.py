"""The options that several commands share, and how they become settings."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from typing import Annotated, Any

import yaml
from typer import Argument, Option

from rlrecsys.core.errors import InputError

READING = "Reading the log"


def _fetched(run: str) -> str:
    from rlrecsys.core.location import fetched  # PyArrow is too slow to import for --help

    return fetched(run)


Log = Annotated[str, Argument(help="A file, folder, glob or database: CSV, JSON, Parquet, Excel or SQL.")]
Run = Annotated[str, Argument(help="A folder written by train or sweep.")]
RunToRead = Annotated[str, Argument(help="A folder or URI written by train or sweep.", callback=_fetched)]
OutFile = Annotated[str, Option(metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file to write.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0)]
Resume = Annotated[bool, Option("--resume", help="Go on from where an interrupted run stopped.")]
Address = Annotated[
    str | None, Option(metavar="RAY", envvar="RAY_ADDRESS", help="A Ray cluster; auto on one of its nodes.")
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, such as agent.lr=0.001.")
]


def _reading(text: str, *names: str, **options: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=READING, **options)


def _settings(
    set_: Overrides = None,
    column: Annotated[
        list[str] | None, _reading("Map a column, such as user=CUSTOMER_ID.", metavar="NAME=YOURS")
    ] = None,
    reward: Annotated[
        list[str] | None, _reading("Weigh events, such as purchase=5,click=1.", metavar="EVENT=WEIGHT")
    ] = None,
    event: Annotated[
        list[str] | None,
        _reading("What an event means: shown, click, negative or ignore.", metavar="NAME=MEANING"),
    ] = None,
    query: Annotated[
        str | None, _reading("The rows to read, where the log is a database.", metavar="SQL")
    ] = None,
    items: Annotated[str | None, _reading("A catalogue with a row for each item.", metavar="FILE")] = None,
    users: Annotated[str | None, _reading("Features with a row for each user.", metavar="FILE")] = None,
    context: Annotated[
        str | None, _reading("Columns that describe the moment, such as device,country.")
    ] = None,
    gap_minutes: Annotated[
        float | None, _reading("The pause that ends a visit, without a session column. Default 30.")
    ] = None,
    split: Annotated[
        str | None, _reading("time (the default), or last to hold out each user's last event.")
    ] = None,
    repeats: Annotated[
        bool | None,
        _reading("May a consumed item be shown again? By default, as in the log.", "--repeats/--no-repeats"),
    ] = None,
    date_format: Annotated[str | None, _reading("Such as %d/%m/%Y, where dates are ambiguous.")] = None,
    encoding: Annotated[str | None, _reading("Such as cp1252, where a file is not UTF-8.")] = None,
    separator: Annotated[str | None, _reading("The character between fields.")] = None,
) -> dict[str, Any]:
    """Dotted settings. Each option but `--set` is a field of `DataOptions`."""
    given, parsed = dict(locals()), ("set_", "column", "reward", "event", "context")
    data = {name: value for name, value in given.items() if value is not None and name not in parsed}
    if column:
        data["columns"] = _pairs("--column", column)
    if reward:
        data["reward"] = _pairs("--reward", ",".join(reward).split(","))
    if event:
        data["events"] = _pairs("--event", event)
    if context:
        data["context"] = [name.strip() for name in context.split(",")]
    return {"data": data} | overrides(set_)


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives `command` the options of `_settings`, and their result as its first argument."""
    _, *own = signature(command).parameters.values()
    shared = signature(_settings).parameters

    @wraps(command)
    def run(**given: Any) -> None:
        command(_settings(**{name: given.pop(name) for name in shared}), **given)

    run.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    return run


def overrides(texts: list[str] | None) -> dict[str, Any]:
    try:
        return {key: yaml.safe_load(value) for key, value in _pairs("--set", texts or []).items()}
    except yaml.YAMLError as error:
        raise InputError(f"--set: a value is not valid YAML; put it in quotes. {error}") from None


def _pairs(flag: str, texts: list[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise InputError(f"{flag} expects KEY=VALUE, not '{text}'.")
    return {key.strip(): value for key, _, value in (text.partition("=") for text in texts)}
