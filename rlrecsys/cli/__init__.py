"""Argument parsing and printing only."""

import sys

from rlrecsys.cli.commands import app
from rlrecsys.cli.process import tune_process
from rlrecsys.cli.serve import export, retrain, serve
from rlrecsys.cli.sweep import sweep
from rlrecsys.core.errors import RlrecsysError

app.command()(sweep)
app.command()(serve)
app.command()(export)
app.command()(retrain)


def main() -> None:
    tune_process()
    try:
        app()
    except RlrecsysError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
