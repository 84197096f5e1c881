"""Argument parsing and printing only."""

import sys

from rlrecsys.cli.commands import app
from rlrecsys.cli.sweep import sweep
from rlrecsys.core.errors import RlrecsysError

app.command()(sweep)


def main() -> None:
    try:
        app()
    except RlrecsysError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
