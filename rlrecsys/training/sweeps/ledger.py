"""What is known of each trial. It is written whole at every result, and is all that a resumed sweep needs.

Tune's own snapshots are periodic, can be cut short by a kill, and leave out the scheduler.
"""

from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter

from rlrecsys.core.location import Location
from rlrecsys.training.sweeps.search import Point


class TrialRecord(BaseModel):
    point: Point
    status: Literal["running", "finished", "stopped", "diverged", "refused", "crashed"] = "running"
    scores: list[float] = []
    """The validation score before training, and after each share of the steps."""
    steps: int = 0
    seconds: float = 0
    nodes: list[str] = []
    error: str | None = None

    @property
    def settled(self) -> bool:
        """A crash may be the machine's fault, so that trial is tried again."""
        return self.status not in ("running", "crashed")

    @property
    def eligible(self) -> bool:
        return self.status in ("finished", "stopped") and bool(self.scores)


_ENTRIES = TypeAdapter(dict[str, TrialRecord])


def trial_name(number: int) -> str:
    return f"trial-{number:03}"


class Ledger:
    def __init__(self, folder: Location) -> None:
        self._file = folder / "trials.json"
        self.entries = _ENTRIES.validate_json(self._file.read()) if self._file.is_file() else {}

    def save(self) -> None:
        self._file.write(_ENTRIES.dump_json(self.entries, indent=1))

    def unsettled(self, trials: int) -> list[str]:
        """The names of the trials still to run, those already begun first."""
        names = [trial_name(number) for number in range(trials)]
        waiting = [name for name in names if name not in self.entries or not self.entries[name].settled]
        return sorted(waiting, key=lambda name: name not in self.entries)

    def best(self) -> str | None:
        return next((name for name, entry in self._ranked() if entry.eligible), None)

    def table(self) -> list[dict[str, Any]]:
        """One flat row a trial, the winner first."""
        return [
            {"trial": name, "status": entry.status, "validation": max(entry.scores, default=None)}
            | entry.point
            | {"trained_steps": entry.steps, "seconds": round(entry.seconds, 1)}
            | {"nodes": " ".join(entry.nodes), "error": entry.error}
            for name, entry in self._ranked()
        ]

    def _ranked(self) -> list[tuple[str, TrialRecord]]:
        """A tie goes to the earlier trial."""
        return sorted(
            self.entries.items(),
            key=lambda pair: (not pair[1].eligible, -max(pair[1].scores, default=0), pair[0]),
        )
