"""What each item is and does, shrunk by as much as the log leaves in doubt."""

import torch
from torch import Tensor, nn

VALUE, APPEAL, LEAVING, EXIT_HAZARD, RETURNING, FIRST_TASTE = range(6)
"""An item's row: the log of its reward, and what it adds to the log-odds of being clicked, of leaving once
clicked, of leaving once shown, and of a return once clicked. Its taste vector follows."""


class ItemPosterior(nn.Module):
    """Each row is a linear map of standard normal factors, fitted by variational inference.

    The map is learned too (automatic relevance determination), so an effect that the site does not have goes
    to zero. An effect may load on better measured ones: if tempting items are poor, a rare one inherits that.
    None loads on the taste vector, since that is how a class's patience would pass for an item's effect.
    """

    def __init__(self, items: int, width: int) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.zeros(items, FIRST_TASTE + width))
        self.log_deviations = nn.Parameter(torch.zeros_like(self.means))
        self.scales = nn.Parameter(torch.tensor([0.5, 0.5, 0.2, 0.1, 0.2]))
        self.loadings = nn.Parameter(torch.zeros(FIRST_TASTE, FIRST_TASTE - APPEAL))

    def rows(self, factors: Tensor) -> Tensor:
        mixing = self.scales.diag() + nn.functional.pad(self.loadings, (APPEAL, 0)).triu(1)
        return torch.cat([factors[:, :FIRST_TASTE] @ mixing, factors[:, FIRST_TASTE:]], 1)

    def drawn(self) -> Tensor:
        return self.means + self.log_deviations.exp() * torch.randn_like(self.means)

    def divergence(self) -> Tensor:
        """Of the posterior from the prior."""
        factors = (self.means.square() + (2 * self.log_deviations).exp() - 1) / 2 - self.log_deviations
        return factors.sum()
