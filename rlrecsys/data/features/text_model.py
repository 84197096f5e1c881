"""Texts as vectors of a pretrained model, which `data.text_model` names."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.features.topics import reduced

WIDTH = 64


@dataclass
class TextModel:
    """Each text is read once. A bundle keeps the vectors, and so needs the model only for new texts."""

    name: str
    known: pl.DataFrame | None = None  # `text, vector`
    may_download: bool = False

    def __call__(self, texts: pl.Series) -> np.ndarray:
        table = texts.rename("text").to_frame()
        new = table if self.known is None else table.join(self.known, on="text", how="anti")
        if len(new := new.unique().sort("text")):
            new = new.with_columns(vector=self._encode(new["text"].to_list()))
            self.known = new if self.known is None else pl.concat([self.known, new])
        assert self.known is not None
        vectors = table.join(self.known, on="text", how="left", maintain_order="left")["vector"].to_numpy()
        vectors = (vectors - vectors.mean(0)) * (texts != "").to_numpy()[:, None]
        return reduced(vectors, WIDTH) if vectors.shape[1] > WIDTH else vectors

    def _encode(self, texts: list[str]) -> np.ndarray:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise InputError("data.text_model needs an extra: pip install 'rlrecsys[text]'.") from None
        try:
            model = SentenceTransformer(self.name, local_files_only=not self.may_download)
        except (OSError, ValueError) as error:
            remedy = "Check its name or folder." if self.may_download else "Only training downloads it."
            cause = str(error).partition("\n")[0]
            raise InputError(f"cannot load the text model '{self.name}' ({cause}). {remedy}") from None
        return model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
