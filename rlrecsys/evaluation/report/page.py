"""`report.html`: one self-contained page, with no script."""

import operator
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from rlrecsys.core.errors import InputError
from rlrecsys.core.text import readable
from rlrecsys.evaluation.report.charts import ChartAxis
from rlrecsys.evaluation.results import Results


def render_report(results: Results) -> str:
    return _template().render(results=results)


def write_report(results: Results, path: Path) -> None:
    try:
        path.write_text(render_report(results), "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


@cache
def _template() -> Template:
    templates = Environment(
        loader=PackageLoader("rlrecsys.evaluation.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["axis_over"] = ChartAxis.over
    templates.filters |= {"as": format, "readable": readable}
    templates.tests["holding"] = operator.contains
    return templates.get_template("report.html")
