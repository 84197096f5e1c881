"""The one rule for what ships."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rlrecsys.evaluation.results import Comparison, Gain

UNTRAINED = "untrained {}"
"""The row of an agent as it was before any update."""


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
    ahead = [name for name in challengers[: 1 if asked else None] if table.gains[name].above_zero]
    against = {name: objection(name) for name in ahead}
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


def select_simulated(table: Comparison, own: str, gain: Gain, subject: str, asked: str | None) -> Selection:
    """A simulation's table holds only the luck of its draws, so the interval of `gain` must clear 0 too.

    The verdict credits a gain to the part that made it.
    """
    metric, start = table.metrics[0], UNTRAINED.format(own)
    rewards = {name: row[metric] for name, row in table.rows.items()}
    level = [
        name
        for name, reward in rewards.items()
        if name != own and (reward.high or 0) >= (rewards[own].low or 0)
    ]
    doubt = None if gain.low > 0 else f"with all that real users leave in doubt, the gain is {gain}"
    if start in level and gain.low > 0:
        subject = f"The untrained start of {own}"
    algo, verdict = select(table, [own], subject, asked, lambda name: doubt)
    if algo != own:
        return Selection(algo, verdict)
    sentences = [verdict, f"Its gain is {gain}."]
    if start in rewards:
        added = "nothing measurable" if start in level else f"{rewards[own].mean - rewards[start].mean:+.3f}"
        sentences.append(f"Training added {added} to the {rewards[start].mean:.3f} of its untrained start.")
    sentences += [f"{name} does as well." for name in level if name not in (start, table.baseline)]
    return Selection(algo, " ".join(sentences))


def holding(algo: str, asked: bool) -> str:
    return f"The bundle holds {algo}{', as asked' if asked else ''}."
