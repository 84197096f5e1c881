"""`report.html`: one self-contained page."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlrecsys.core.errors import InputError
from rlrecsys.evaluation.results import Results


def render_report(results: Results) -> str:
    templates = Environment(
        loader=PackageLoader("rlrecsys.evaluation", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html").render(results=results)


def write_report(results: Results, path: Path) -> None:
    try:
        path.write_text(render_report(results), "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
