"""`report.html`: one page that holds all it needs, Plotly's script included."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from rlrecsys.core.errors import InputError
from rlrecsys.core.text import readable
from rlrecsys.evaluation.advice import advise, share_over
from rlrecsys.evaluation.report import charts
from rlrecsys.evaluation.report.glossary import TERMS, terms_in
from rlrecsys.evaluation.results import Results


def render_report(results: Results) -> str:
    return _templates().get_template("report.html").render(results=results, advice=advise(results))


def render_for_notebook(results: Results) -> str:
    """The advice and the tables of policies, in the notebook's own style."""
    return _templates().get_template("notebook.html").render(results=results, advice=advise(results))


def write_report(results: Results, path: Path) -> None:
    try:
        path.write_text(render_report(results), "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("rlrecsys.evaluation.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        charts=charts, share_over=share_over, terms=TERMS, terms_in=terms_in, plotly=get_plotlyjs
    )
    templates.filters |= {"as": format, "readable": readable}
    return templates
