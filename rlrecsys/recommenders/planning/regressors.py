"""Regressors that scikit-learn fits and tensors hold, so that a bundle needs no pickle."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class Linear(nn.Module):
    slopes: Tensor  # [F]
    intercept: Tensor  # [1]

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("slopes", torch.zeros(0))
        self.register_buffer("intercept", torch.zeros(1))

    def take(self, fitted: Any) -> None:
        """From a pipeline of a scaler and a linear model."""
        scaler, model = fitted
        slopes = model.coef_ / scaler.scale_
        self.slopes = torch.from_numpy(slopes).float()
        self.intercept = torch.tensor([model.intercept_ - slopes @ scaler.mean_]).float()

    def forward(self, features: Tensor) -> Tensor:
        return (features * self.slopes).sum(-1) + self.intercept


class Forest(nn.Module):
    """The nodes of all trees end to end. A leaf is its own child."""

    roots: Tensor  # [trees] long
    branches: Tensor  # [nodes, 2] long
    columns: Tensor  # [nodes] long
    thresholds: Tensor  # [nodes] double
    values: Tensor  # [nodes] float

    def __init__(self) -> None:
        super().__init__()
        for name in ("roots", "branches", "columns"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.long))
        self.register_buffer("thresholds", torch.zeros(0, dtype=torch.double))
        self.register_buffer("values", torch.zeros(0))

    def take(self, fitted: Any) -> None:
        """From a forest of regression trees."""
        trees = [estimator.tree_ for estimator in fitted.estimators_]

        def joined(name: str) -> Tensor:
            return torch.from_numpy(np.concatenate([getattr(tree, name) for tree in trees]))

        sizes = torch.tensor([tree.node_count for tree in trees])
        self.roots = sizes.cumsum(0) - sizes
        branches = torch.stack([joined("children_left"), joined("children_right")], 1)
        onward = branches + self.roots.repeat_interleave(sizes)[:, None]
        self.branches = onward.where(branches >= 0, torch.arange(len(branches))[:, None])
        self.columns, self.thresholds = joined("feature").clamp(min=0), joined("threshold")
        self.values = joined("value").flatten().float()

    def forward(self, features: Tensor) -> Tensor:
        nodes = self.roots.expand(*features.shape[:-1], -1)
        while True:
            right = features.gather(-1, self.columns.take(nodes)) > self.thresholds.take(nodes)
            nodes, above = self.branches.take(2 * nodes + right), nodes
            if nodes.equal(above):
                return self.values.take(nodes).mean(-1)
