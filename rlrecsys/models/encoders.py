"""History encoders: from one input vector per step to one summary per step.

Histories are padded on the left with zero inputs, which must leave the zero carry unchanged.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu


class LstmEncoder(nn.Module):
    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        # Without biases, padding keeps the state at zero. Real steps bring a constant input instead.
        self.lstm = nn.LSTM(input_size, size, bias=False, batch_first=True)
        self.carry_size = 2 * size

    def forward(self, inputs: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = (part.contiguous() for part in carry[None].chunk(2, dim=2))
        summaries, (hidden, cell) = self.lstm(inputs, (hidden, cell))
        return summaries, torch.cat([hidden[0], cell[0]], 1)


class PositionWeightEncoder(nn.Module):
    """s = vec(act(FW + B)) over the last m steps F (Chen et al., ICML 2019), then one linear map."""

    def __init__(self, input_size: int, size: int, steps: int = 20, patterns: int = 4) -> None:
        super().__init__()
        rates = torch.linspace(0.2, 0.95, patterns)
        self.weights = nn.Parameter(rates ** torch.arange(steps - 1, -1, -1)[:, None] * (1 - rates).sqrt())
        self.bias = nn.Parameter(torch.zeros(input_size, patterns))
        self.output = nn.Linear(input_size * patterns, size, bias=False)
        self.carry_size = (steps - 1) * input_size

    def forward(self, inputs: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        steps = len(self.weights)
        padded = torch.cat([carry.unflatten(1, (steps - 1, -1)), inputs], 1)
        mixed = elu(padded.unfold(1, steps, 1) @ self.weights + self.bias) - elu(self.bias)
        return self.output(mixed.flatten(2)), padded[:, 1 - steps :].flatten(1)


ENCODERS = {"lstm": LstmEncoder, "position-weight": PositionWeightEncoder}
