"""Finding methods and worlds, so that adding one takes a file and nothing else."""

from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import walk_packages
from typing import Any, ClassVar

from rlrecsys.core.errors import InputError


class Named:
    """A subclass that sets its own `name` is entered under it in its family's `_registry`."""

    name: ClassVar[str]
    _registry: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" in vars(cls):
            cls._registry[cls.name] = cls


@cache
def import_all(package: str) -> None:
    """Every module below `package`, and those that installed plug-ins list under that entry-point group."""
    for module in walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)
    for plugin in entry_points(group=package):
        plugin.load()


def imported(path: str) -> Any:
    """What `module:name` names."""
    module, _, name = path.partition(":")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import '{path}': {error}. Is its folder on PYTHONPATH?") from None
