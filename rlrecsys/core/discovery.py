"""Finding methods and worlds, so that adding one takes a file and nothing else."""

from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import walk_packages


def import_all(package: str) -> None:
    """Every module below `package`, and those that installed plug-ins list under that entry-point group."""
    for module in walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)
    for plugin in entry_points(group=package):
        plugin.load()
