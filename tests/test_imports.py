"""The order of the packages in docs/architecture.md, and what a method or a world may import."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ORDER = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.MULTILINE)


def imported_names(file):
    """Those inside functions and for annotations too."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_table_lists_every_package():
    assert sorted(ORDER) == sorted(file.parent.name for file in ROOT.glob("rlrecsys/*/__init__.py"))


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_from_those_above_it(package):
    barred = ORDER[ORDER.index(package) + 1 :] + (["training"] if package == "serving" else [])
    prefixes = tuple(f"rlrecsys.{name}." for name in barred)
    files = (ROOT / "rlrecsys" / package).rglob("*.py")
    names = [(file.name, name) for file in files for name in imported_names(file)]
    assert names
    assert [(file, name) for file, name in names if f"{name}.".startswith(prefixes)] == []


def test_methods_and_worlds_load_without_the_slow_libraries():
    script = "import sys, rlrecsys.recommenders.registry, rlrecsys.envs.registry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "rlrecsys.agents.slate.ppo" in loaded
    assert not {"ray", "polars", "scipy", "sklearn"}.intersection(loaded)


def test_private_names_of_ray_stay_in_one_module_and_those_of_torch_are_unused():
    private = re.compile(r"\b(ray|torch)(\.\w+)*(\.| import )_[a-zA-Z]|\._(modules|values|indices|apply)\b")
    files = (ROOT / "rlrecsys").rglob("*.py")
    found = {(file.name, match[1]) for file in files for match in private.finditer(file.read_text("utf-8"))}
    assert found == {("ray_internals.py", "ray")}
