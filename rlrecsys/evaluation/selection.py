"""The one rule for what ships."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rlrecsys.evaluation.results import Comparison

SMALLEST_SIMULATED_GAIN = 0.05
"""A simulation's interval holds the luck of its draws, and not the simulator's own error."""


class Selection(NamedTuple):
    algo: str
    verdict: str


def select(
    table: Comparison,
    challengers: Sequence[str],
    subject: str,
    asked: str | None = None,
    objection: Callable[[str], str | None] = lambda name: None,
) -> Selection:
    """The baseline of `table` ships unless a challenger is shown to beat it, and then the best such one does.

    `table` must rest neither on test rows nor on the rows or draws that chose a checkpoint. The verdict calls
    the first challenger `subject`. `objection` may give a reason against a challenger whose gain would do.
    What the user `asked` for ships whatever the verdict.
    """
    simulated, first = table.source == "simulated", challengers[0]
    margin = SMALLEST_SIMULATED_GAIN * abs(table.rows[table.baseline][table.metrics[0]].mean) * simulated
    too_small = f"a gain of under {SMALLEST_SIMULATED_GAIN:.0%} could be the held-out simulator's own error"
    ahead = [name for name in challengers[: 1 if asked else None] if table.gains[name].above_zero]
    against = {
        name: too_small if (table.gains[name].low or 0) < margin else objection(name) for name in ahead
    }
    approved = [name for name in ahead if not against[name]]
    winner = max(approved, key=lambda name: table.gains[name].mean, default=table.baseline)

    sentences = [
        f"{subject} {'wins' if winner == first else 'does not win'}{'' if simulated else ' on validation'}.",
        table.describe_gain(first),
        f"But {against[first]}." if against.get(first) else "",
        table.describe_gain(winner) if winner not in (first, table.baseline) else "",
        holding(asked or winner, bool(asked)),
    ]
    return Selection(asked or winner, " ".join(filter(None, sentences)))


def holding(algo: str, asked: bool) -> str:
    return f"The bundle holds {algo}{', as asked' if asked else ''}."
