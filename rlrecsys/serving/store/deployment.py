"""Which models answer. It is kept in the store, so every replica follows it and a restart keeps it."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from rlrecsys.core.errors import InputError
from rlrecsys.serving.store.clock import now

REMEMBERED_MODELS = 20


class Entry(BaseModel, frozen=True):
    model: str
    run: str  # relative to the run that the server was started with, if it lies inside

    @property
    def algo(self) -> str:
        return self.model.rpartition("-")[0]

    @classmethod
    def of(cls, model: str, run: str | Path, home: Path) -> Self:
        path = Path(run).expanduser().resolve()
        return cls(model=model, run=str(path.relative_to(home) if path.is_relative_to(home) else path))


class DeploymentState(BaseModel, frozen=True):
    started_with: str
    current: Entry
    earlier: tuple[Entry, ...] = ()  # oldest first
    challenger: Entry | None = None
    share: float = 0  # of users, who get the challenger
    split_after: int | None = None  # the store's last serial when the split began
    on_trial_since: int | None = None  # set where retraining began the split, and will end it
    on_trial_after: int | None = None  # the store's last serial then
    explore: float = 0  # as the server was last started

    @classmethod
    def on_start(cls, stored: Self | None, model: str, explore: float) -> Self:
        """A restart keeps the swaps made so far, and starting with another run serves that run."""
        if stored is None or stored.started_with != model:
            stored = cls(started_with=model, current=Entry(model=model, run="."))
        return stored.model_copy(update={"explore": explore})

    @property
    def serving(self) -> list[Entry]:
        return [self.current] if self.challenger is None else [self.current, self.challenger]

    def entry_for(self, user: str) -> Entry:
        """A user stays on one side, and each new challenger divides users afresh."""
        if self.challenger and _lot(self.challenger.model, user) < self.share:
            return self.challenger
        return self.current

    def swapped(self, entry: Entry) -> Self:
        earlier = self.earlier if entry.model == self.current.model else (*self.earlier, self.current)
        changes = {"current": entry, "earlier": earlier[-REMEMBERED_MODELS:]}
        return self.split(None, 0).model_copy(update=changes)

    def rolled_back(self) -> Self:
        if not self.earlier:
            raise InputError("there is no earlier model to go back to.")
        return self.split(None, 0).model_copy(
            update={"current": self.earlier[-1], "earlier": self.earlier[:-1]}
        )

    def split(
        self, challenger: Entry | None, share: float, after: int | None = None, on_trial: bool = False
    ) -> Self:
        ab_test = {
            "split_after": after,
            "on_trial_after": after if on_trial else None,
            "on_trial_since": now() if on_trial else None,
        }
        return self.model_copy(update={"challenger": challenger, "share": share} | ab_test)


def _lot(model: str, user: str) -> float:
    return int.from_bytes(hashlib.blake2b(f"{model} {user}".encode(), digest_size=4).digest()) / 2**32
