"""The options that several commands share, and how they become settings."""

from typing import Annotated, Any

import yaml
from typer import Argument, Option

from rlrecsys.core.errors import InputError
from rlrecsys.core.location import fetched

READING = "Reading the log"

Log = Annotated[str, Argument(help="A file, folder or glob: CSV, TSV, JSON Lines or Parquet.")]
Run = Annotated[str, Argument(help="A folder written by train or sweep.")]
RunToRead = Annotated[str, Argument(help="A folder or URI written by train or sweep.", callback=fetched)]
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


Columns = Annotated[
    list[str] | None, _reading("Map a column, such as user=CUSTOMER_ID.", metavar="NAME=YOURS")
]
Reward = Annotated[
    list[str] | None, _reading("Weigh events, such as purchase=5,click=1.", metavar="EVENT=WEIGHT")
]
Items = Annotated[str | None, _reading("A catalogue with a row for each item.", metavar="FILE")]
Users = Annotated[str | None, _reading("Features with a row for each user.", metavar="FILE")]
Context = Annotated[str | None, _reading("Columns that describe the moment, such as device,country.")]
Gap = Annotated[float | None, _reading("The pause that ends a visit, without a session column. Default 30.")]
Split = Annotated[str | None, _reading("time (the default), or last to hold out each user's last event.")]
Repeats = Annotated[
    bool | None,
    _reading("May a consumed item be shown again? By default, as in the log.", "--repeats/--no-repeats"),
]
DateFormat = Annotated[str | None, _reading("Such as %d/%m/%Y, where dates are ambiguous.")]
Encoding = Annotated[str | None, _reading("Such as cp1252, where a file is not UTF-8.")]
Separator = Annotated[str | None, _reading("The character between fields.")]

_PLAIN = ("items", "users", "gap_minutes", "split", "repeats", "date_format", "encoding", "separator")


def settings_from(given: dict[str, Any]) -> dict[str, Any]:
    """Dotted settings from a command's parameters."""
    data = {name: given[name] for name in _PLAIN if given[name] is not None}
    if given["column"]:
        data["columns"] = _pairs("--column", given["column"])
    if given["reward"]:
        data["reward"] = _pairs("--reward", ",".join(given["reward"]).split(","))
    if given["context"]:
        data["context"] = [name.strip() for name in given["context"].split(",")]
    return {"data": data} | overrides(given["set_"])


def overrides(texts: list[str] | None) -> dict[str, Any]:
    try:
        return {key: yaml.safe_load(value) for key, value in _pairs("--set", texts or []).items()}
    except yaml.YAMLError as error:
        raise InputError(f"--set: a value is not valid YAML; put it in quotes. {error}") from None


def _pairs(flag: str, texts: list[str] | tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise InputError(f"{flag} expects KEY=VALUE, not '{text}'.")
    return {key.strip(): value for key, _, value in (text.partition("=") for text in texts)}
