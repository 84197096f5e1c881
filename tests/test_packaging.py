"""What can be checked offline. benchmarks/install.sh installs the wheel in a new environment and runs it."""

import ast
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    package = shutil.copytree(
        ROOT / "rlrecsys", tmp_path / "rlrecsys", ignore=shutil.ignore_patterns("__pycache__", ".*")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)

    files = {path.relative_to(tmp_path).as_posix() for path in package.rglob("*") if path.is_file()}
    with ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert files - set(wheel.namelist()) == set()
        about = {Path(name).name: wheel.read(name).decode() for name in wheel.namelist() if "-info/" in name}
    assert "rlrecsys = rlrecsys.cli:main" in about["entry_points.txt"]
    needs = [line.lower() for line in about["METADATA"].splitlines() if line.startswith("Requires-Dist")]
    assert [line for line in needs if "tensorflow" in line or "recsim" in line] == []


def test_the_scripts_import_only_what_the_package_has():
    """They are too slow to run here, and some need other libraries."""
    missing = []
    for script in (
        path for top in ("benchmarks", "examples", "serve") for path in (ROOT / top).rglob("*.py")
    ):
        for node in ast.walk(ast.parse(script.read_bytes())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "rlrecsys":
                for name in (f"{node.module}.{each.name}" for each in node.names):
                    try:
                        pkgutil.resolve_name(name)
                    except (ImportError, AttributeError):
                        missing.append((script.name, name))
    assert missing == []
