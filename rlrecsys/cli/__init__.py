"""Argument parsing and printing only."""

import sys

from rlrecsys.cli.commands import app
from rlrecsys.core.errors import RlrecsysError


def main() -> None:
    try:
        app()
    except RlrecsysError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
