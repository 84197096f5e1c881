"""`report.html`: one self-contained page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlrecsys.evaluation.results import Results


def render_report(results: Results) -> str:
    templates = Environment(
        loader=PackageLoader("rlrecsys.evaluation", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html").render(results=results)
