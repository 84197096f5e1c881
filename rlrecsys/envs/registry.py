"""The worlds that `--env` names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

from rlrecsys.core.discovery import import_all, imported
from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import read_yaml, unknown
from rlrecsys.envs.gym_view import GymView
from rlrecsys.envs.world import WORLDS, World

import_all("rlrecsys.envs")


def describe_world(env: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    """A name, a YAML file or a mapping, as the mapping: `world`, and that world's settings."""
    if isinstance(env, Mapping):
        return dict(env)
    return read_yaml(env) if Path(env).suffix in (".yaml", ".yml") else {"world": str(env)}


def make_world(env: str | Path | Mapping[str, Any]) -> World:
    settings, kind = describe_world(env), world_class(env)
    del settings["world"]
    config_class = get_type_hints(kind.__init__)["config"]
    return kind(config_class.parse(settings, "env" if isinstance(env, Mapping) else str(env)))


def make_gym_view(render_mode: str | None = None, **settings: Any) -> GymView:
    """What `gymnasium.make` calls, with a preset's settings and the caller's keywords. Nothing renders."""
    return GymView({"world": make_world(settings)})


def world_class(env: str | Path | Mapping[str, Any]) -> type[World]:
    """`world` is one of WORLDS or `module:Class`, whose constructor takes an annotated `config`."""
    name = str(describe_world(env).get("world", ""))
    if name not in WORLDS and ":" not in name:
        raise InputError(unknown("world", name, WORLDS))
    return WORLDS.get(name) or imported(name)
