"""Prints python.md from the signatures and docstrings of the public names. `make reference` runs it."""

import inspect
import textwrap
from typing import Any

import rlrecsys
from rlrecsys.core.progress import silent
from rlrecsys.evaluation.results import Results
from rlrecsys.inference.recommender import Recommender
from rlrecsys.workflows.serve import serving

OPENING = """\
# Python reference

<!-- Generated from the docstrings by `make reference`. -->

Each command is a function of `rlrecsys`, whose arguments mean what the command's options do.
"""
METHODS = {Recommender: ["recommend", "similar", "dialogue"], Results: ["table"]}


def signature(name: str, function: Any) -> str:
    """Without annotations, which would triple its length."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    text = f"{name}{inspect.Signature(parameters)}".replace(repr(silent), "silent")
    return textwrap.fill(text, 100, subsequent_indent="    ")


def section(name: str, thing: Any, home: str = "") -> str:
    call = "" if inspect.isclass(thing) else f"```py\n{signature(home + name, thing)}\n```\n\n"
    return f"## `{name}`\n\n{call}{inspect.getdoc(thing)}\n"


def page() -> str:
    public = {name: getattr(rlrecsys, name) for name in sorted(rlrecsys.__all__, key=str.swapcase)}
    sections = [section(name, thing, "rlrecsys.") for name, thing in public.items()]
    sections.append(section("serving", serving, f"{serving.__module__}."))
    for kind, methods in METHODS.items():
        sections.append(section(kind.__name__, kind))
        sections += [section(f"{kind.__name__}.{name}", getattr(kind, name)) for name in methods]
    return "\n".join([OPENING, *sections])


if __name__ == "__main__":
    print(page(), end="")
