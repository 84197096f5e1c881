"""Time and peak memory of every command, Python call and route, as the input grows.

python -m benchmarks.interfaces FOLDER [--only REGEX] [--skip REGEX] [--sizes small 1M-rows ...] [--wall]

FOLDER keeps the logs, the runs and the figures. Cases are picked by name, and the tables show the latest
figure of every case that was ever run there.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.interfaces import commands, routes
from benchmarks.interfaces.sizes import SIZES, USUAL, Figure


def calls(folder: Path, wanted):
    """In a process of their own, like all that is heavy: a child's peak memory starts at its parent's."""
    if wanted("python"):
        commands.trained(folder)
        printed = subprocess.check_output([sys.executable, "-m", "benchmarks.interfaces.calls", folder])
        yield from ((name, Figure(*figure)) for name, figure in json.loads(printed).items())


TABLES = {"Command": commands.timed, "Python": calls, "Route": routes.timed}


def cell(figure: Figure, wall: bool) -> str:
    seconds = figure.seconds(wall)
    time = (
        f"{1000 * seconds:.{int(seconds < 0.01)}f} ms"
        if seconds < 1
        else f"{seconds:.{int(seconds < 10)}f} s"
    )
    return f"{time}, {figure.gb:.1f} GB" if figure.gb else time


def print_table(title: str, rows: dict[str, dict[str, list]], wall: bool) -> None:
    sizes = [size for size in SIZES if any(size in row for row in rows.values())]
    print(
        f"\n| {title} | {' | '.join(size.replace('-', ' ') for size in sizes)} |\n{'|---' * len(sizes)}|---|"
    )
    for name, row in rows.items():
        cells = [cell(Figure(*row[size]), wall) if size in row else "" for size in sizes]
        print(f"| `{name}` | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=USUAL, help="with none, only print")
    parser.add_argument("--only", default="", help="matches 'NAME SIZE'; a command's, python or routes")
    parser.add_argument("--skip", default="^$", help="likewise")
    parser.add_argument("--wall", action="store_true", help="print wall time rather than CPU time")
    options = parser.parse_args()
    kept = options.folder / "figures.json"
    tables = json.loads(kept.read_text()) if kept.exists() else {title: {} for title in TABLES}

    for size in options.sizes:

        def wanted(name: str, size: str = size) -> bool:
            return bool(re.match(options.only, case := f"{name} {size}")) and not re.match(options.skip, case)

        if not (folder := options.folder.resolve() / size).exists():
            subprocess.run([sys.executable, "-m", "benchmarks.interfaces.logs", folder], check=True)
        for title, timed in TABLES.items():
            for name, figure in timed(folder, wanted):
                print(f"{size:11}{name:40}{cell(figure, options.wall)}", file=sys.stderr)
                tables[title].setdefault(name, {})[size] = figure
                kept.write_text(json.dumps(tables))
    for title, rows in tables.items():
        print_table(title, rows, options.wall)


main()
