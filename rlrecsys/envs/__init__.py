"""Batched dynamics in torch, and thin Gymnasium views of them. Importing this registers their ids."""

import gymnasium

from rlrecsys.envs.presets import PRESETS, gym_id

for _name, _settings in PRESETS.items():
    gymnasium.register(gym_id(_name), "rlrecsys.envs.registry:make_gym_view", kwargs=_settings)
