"""Add a column of vectors from a sentence model to a CSV or Parquet file.

    pip install 'tokenizers>=1' huggingface_hub
    python examples/sentence_vectors.py items.csv title items.parquet
    python examples/sentence_vectors.py log.csv query log.parquet
    widerank train log.parquet --label click --items items.parquet --out models

The new columns, `title_vector` and `query_vector`, become features, and the model gets their
cosine. When ranking, send `SentenceModel().vectors([query])[0].tolist()` as `query_vector`.
The first run downloads the model, of 90 MB, from huggingface.co.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 64


class SentenceModel:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(256), Padding()
        self._tokenizer = tokenizer.compile()
        self._session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def vectors(self, texts: list[str]) -> np.ndarray:
        """The mean of each text's token vectors, at length 1: [texts, 384]."""
        encoded = self._tokenizer.encode_batch(texts)
        ids = np.array([text.ids for text in encoded])
        mask = np.array([text.attention_mask for text in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (self._session.run(None, inputs)[0] * mask[..., None]).sum(1)
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).round(4)


def add_vectors(source: Path, column: str, out: Path) -> None:
    is_parquet = source.suffix == ".parquet"
    rows = pl.read_parquet(source) if is_parquet else pl.read_csv(source, infer_schema=False)
    texts, model = rows.select(column).drop_nulls().unique(), SentenceModel()
    batches = [model.vectors(batch[column].to_list()) for batch in texts.iter_slices(BATCH)]
    vectors = texts.with_columns(pl.Series(f"{column}_vector", np.vstack(batches)).arr.to_list())
    rows.join(vectors, column, "left", maintain_order="left").write_parquet(out)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    add_vectors(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
