"""Argument parsing and printing only.

Each command calls the public function of the same name, which is imported only then.
"""

import sys

from typer import Typer

from rlrecsys.cli.commands import demo, inspect, simulate, train
from rlrecsys.cli.compare import compare
from rlrecsys.cli.evaluate import evaluate
from rlrecsys.cli.process import tune_process
from rlrecsys.cli.recommend import recommend
from rlrecsys.cli.serve import export, retrain, serve
from rlrecsys.cli.sweep import sweep
from rlrecsys.core.errors import RlrecsysError

app = Typer(
    help="From a click or purchase log to a recommender that optimises the whole visit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, inspect, train, compare, simulate, evaluate, recommend, sweep, serve, export, retrain):
    app.command()(command)


def main() -> None:
    tune_process()
    try:
        app()
    except RlrecsysError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
