"""Argument parsing and printing only."""

import atexit
import gc
import sys

from rlrecsys.cli.commands import app
from rlrecsys.cli.serve import export, retrain, serve
from rlrecsys.cli.sweep import sweep
from rlrecsys.core.errors import RlrecsysError

app.command()(sweep)
app.command()(serve)
app.command()(export)
app.command()(retrain)


def main() -> None:
    atexit.register(gc.freeze)  # or Python spends half a second collecting what torch imported
    try:
        app()
    except RlrecsysError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
