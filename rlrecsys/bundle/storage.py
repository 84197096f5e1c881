"""The files of a run that are needed to recommend. Loading them runs no code."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel
from safetensors.torch import load_file, save

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.bundle.migrations import migrated_spec, migrated_weights
from rlrecsys.bundle.tables import read_sealed, write_sealed
from rlrecsys.core.errors import InputError
from rlrecsys.core.files import written_whole
from rlrecsys.core.seeding import seeded
from rlrecsys.data.dataset import Dataset
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.kept import latest_steps, whole_histories
from rlrecsys.inference.long_record import MOST_DECODED, LongRecord
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.registry import build_policy

FORMAT = 2
BUNDLE, HISTORIES = "bundle", "histories.parquet"
MANIFEST, WEIGHTS, USER_FEATURES = "manifest.json", "policy.safetensors", "user_features.parquet"
REMEDY = "Copy the run again, or train again."


class Manifest(BaseModel, frozen=True):
    format: int
    algo: str
    policy: dict[str, Any]
    unservable: str | None  # why this policy cannot answer from a log's rows
    checksums: dict[str, str]  # the SHA-256 of each other file

    @property
    def model(self) -> str:
        """A name that changes whenever the bundle does, except by the erasure of a user."""
        identity = self.model_dump_json(exclude={"checksums": {USER_FEATURES}})
        return f"{self.algo}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class Bundle:
    policy: ShippedPolicy
    encoder: LogEncoder | None
    manifest: Manifest


def load(run: str | Path, seed: int | None = None) -> Recommender:
    """Open a run as a `Recommender`. `seed` makes the lists of a policy that samples repeatable."""
    bundle = load_bundle(run)
    if bundle.encoder is None:
        raise InputError(f"{run}: cannot recommend: {bundle.manifest.unservable}")
    return Recommender(bundle.policy, bundle.encoder, open_histories(run), bundle.manifest.model, seed)


def save_bundle(
    run: Path, policy: ShippedPolicy, encoder: LogEncoder | None, *, algo: str, unservable: str | None = None
) -> None:
    """`encoder` may be None only for a policy that is `unservable`."""
    folder = run / BUNDLE
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).unlink(missing_ok=True)
    # Copies, since safetensors refuses tensors that share memory.
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in policy.state_dict().items()}
    (folder / WEIGHTS).write_bytes(save(weights))
    if encoder is not None:
        encoder.save(folder)
    spec = policy.spec.model_dump(mode="json")
    manifest = Manifest(
        format=FORMAT, algo=algo, policy=spec, unservable=unservable, checksums=_checksums(folder)
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), "utf-8")


def load_bundle(run: str | Path) -> Bundle:
    folder = Path(run).expanduser() / BUNDLE
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{run}: not a run: it has no {BUNDLE}/{MANIFEST}. Name the folder given to --out.")
    with refusing_damage(folder):
        manifest = _read_manifest(folder / MANIFEST)
        for name, _ in sorted(manifest.checksums.items() - _checksums(folder).items()):
            raise InputError(f"{folder / name}: missing or damaged. {REMEDY}")
        with seeded(0):  # initial weights are drawn, and the caller's random stream must not move
            policy = build_policy(migrated_spec(manifest.policy, manifest.format))
        policy.load_state_dict(migrated_weights(load_file(folder / WEIGHTS), manifest.format))
        return Bundle(policy.eval(), None if manifest.unservable else LogEncoder.load(folder), manifest)


def save_histories(run: Path, dataset: Dataset, steps: int) -> None:
    """Each user's last `steps` steps, and before those whatever must not be recommended again."""
    every_click = not dataset.repeats or dataset.has_negatives  # a click may undo a negative
    kept = partial(latest_steps, steps=steps, every_click=every_click)
    others = (*dataset.shards, *dataset.unsampled)
    write_sealed(
        kept(whole_histories(dataset)),
        run / HISTORIES,
        (kept(shard.table("histories")) for shard in others),
        [kept(shard.blanks["histories"]) for shard in others],
    )


def open_histories(run: str | Path) -> Callable[[], pl.DataFrame] | LongRecord | None:
    """What decodes the file as it is now. None if the run was shipped without its users' data."""
    path = Path(run).expanduser() / HISTORIES
    if not path.exists():
        return None
    with refusing_damage(path):
        stored = pl.scan_parquet(content := read_sealed(path))
        columns, rows = range(len(stored.collect_schema())), stored.select(pl.len()).collect().item()

    def read() -> pl.DataFrame:
        with refusing_damage(path):  # a column at a time, since joining its chunks copies it
            return pl.DataFrame([stored.select(pl.nth(n)).collect().to_series().rechunk() for n in columns])

    return LongRecord(content, read) if rows > MOST_DECODED else read


def model_in(run: Path) -> str | None:
    """The name of its model, without loading it. None where there is no run."""
    with suppress(InputError), refusing_damage(run):
        return _read_manifest(run / BUNDLE / MANIFEST).model
    return None


def reseal(run: Path) -> None:
    """Record the checksum of `USER_FEATURES` after a user was erased from it."""
    path = run / BUNDLE / MANIFEST
    manifest = _read_manifest(path)
    manifest.checksums[USER_FEATURES] = _checksums(path.parent)[USER_FEATURES]
    with written_whole(path) as scratch:
        scratch.write_text(manifest.model_dump_json(indent=2), "utf-8")


def _read_manifest(path: Path) -> Manifest:
    fields = json.loads(path.read_bytes())
    if fields["format"] > FORMAT:  # before validation, which a later format need not pass
        raise InputError(
            f"{path}: has format {fields['format']}, and this version reads up to {FORMAT}. Upgrade rlrecsys."
        )
    return Manifest.model_validate(fields)


def _checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        with path.open("rb") as file:
            checksums[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, pl.exceptions.PolarsError) as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(f"{path}: damaged ({cause}). {REMEDY}") from None
