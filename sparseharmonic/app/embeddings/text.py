"""Embedding texts: tokenization, windows, batches and pooling."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched, groupby
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic.app.embeddings import text_config
from sparseharmonic.app.embeddings.language import LanguageFilter, replace_surrogates
from sparseharmonic.app.embeddings.model_files import ONNX_NAMES, Files, read_config
from sparseharmonic.app.embeddings.networks import OnnxNetwork, TorchNetwork, Vectors, normalize_rows

MAX_TOKENS = 8192  # Per text, over all its windows.
MAX_CHARACTERS_PER_TOKEN = 100  # Longer texts are truncated before tokenization, to bound its cost.


class TextModel:
    """A tokenizer, a network and a pooling. Its vectors have unit length.

    A text that is too long for the network is split into windows of equal length, and gets the mean of their vectors.
    """

    chunk_size = 1024

    def __init__(self, files: Files, preprocessing_version: int, prompt: str | None, device: str) -> None:
        from tokenizers import Tokenizer

        if "tokenizer.json" not in files:
            raise ValueError("it has no tokenizer.json")
        self._prompt = text_config.read_default_prompt(files) if prompt is None else prompt
        self._pooling = text_config.POOLINGS[text_config.read_pooling_mode(files, self._prompt)]
        self._lowercase = bool(read_config(files, "sentence_bert_config.json").get("do_lower_case"))
        self._tokenizer = Tokenizer.from_file(str(files["tokenizer.json"]))
        self._tokenizer.no_padding()
        config = read_config(files, "tokenizer_config.json")
        if preprocessing_version == 1:
            self.max_tokens = self._window_length = text_config.read_max_length(files)
            side, self._max_width = config.get("truncation_side", "right"), None
        else:
            max_length = text_config.read_tokenizer_options(files).get("max_length")
            self._window_length = int(max_length or text_config.read_max_length(files))
            self.max_tokens, side = max(MAX_TOKENS, self._window_length), "right"
            self._max_width = read_config(files, "config_sentence_transformers.json").get("truncate_dim")
            text_config.configure_normalizer(self._tokenizer, config)
        self._tokenizer.enable_truncation(self.max_tokens, direction=side)
        self._max_characters = self.max_tokens * MAX_CHARACTERS_PER_TOKEN
        self._truncation = (
            slice(self._max_characters) if side == "right" else slice(-self._max_characters, None)
        )
        # Every window repeats the special tokens and the prompt.
        special = self._tokenizer.encode("text").special_tokens_mask
        prompt_tokens = self._tokenizer.encode(self._preprocess_text("").rstrip(), add_special_tokens=False)
        self._prefix_length, self._suffix_length = (
            special.index(0) + len(prompt_tokens),
            special[::-1].index(0),
        )
        if preprocessing_version > 1 and self._prefix_length + self._suffix_length >= self._window_length:
            raise ValueError(f"prompt fills all {self._window_length} tokens of the model's input")
        self._network = OnnxNetwork(files) if files.keys() & ONNX_NAMES else TorchNetwork(files, device)
        self.width = self._embed_windows([self._tokenizer.encode("text").ids]).shape[1]
        self.language_filter = LanguageFilter(self._tokenizer)

    def compute_key(self, text: Any) -> bytes:
        return hashlib.sha256(self._preprocess_text(text).encode()).digest()

    def is_truncated(self, text: str) -> bool:
        # A character has at most four bytes, and a token at least one.
        if 4 * len(self._prompt + text) < self.max_tokens - self._prefix_length - self._suffix_length:
            return False
        if len(text.strip()) > self._max_characters:
            return True
        return len(self._tokenizer.encode(self._preprocess_text(text))) >= self.max_tokens

    def embed(self, texts: Sequence[Any]) -> tuple[Vectors, dict[int, str]]:
        """Return a row for each text, and no errors."""
        encodings = self._tokenizer.encode_batch_fast([self._preprocess_text(text) for text in texts])
        # Only windows of equal length share a batch, so there is no padding and no text affects another.
        # An empty text, under a tokenizer without special tokens, has no window and stays zero.
        rows_by_window = defaultdict(list)
        for row, encoding in enumerate(encodings):
            for window in filter(None, self._split_windows(encoding.ids)):
                rows_by_window[tuple(window)].append(row)
        if not (windows := sorted(rows_by_window, key=len, reverse=True)):
            return np.zeros((len(texts), self.width), np.float32), {}
        batches = [
            batch
            for length, group in groupby(windows, key=len)
            for batch in batched(group, max(1, self._network.batch_token_count // length))
        ]
        window_vectors = np.concatenate(self._network.map_batches(self._embed_windows, batches))
        rows = [row for window in windows for row in rows_by_window[window]]
        offsets = np.cumsum([0, *(len(rows_by_window[window]) for window in windows)])
        membership = sparse.csc_array(
            (np.ones(len(rows), np.float32), rows, offsets), (len(texts), len(windows))
        )
        return normalize_rows(membership @ window_vectors), {}

    def _split_windows(self, ids: list[int]) -> list[list[int]]:
        if len(ids) <= self._window_length:
            return [ids]
        start, stop = self._prefix_length, len(ids) - self._suffix_length
        count = -((start - stop) // (self._window_length - self._prefix_length - self._suffix_length))
        return [ids[:start] + part.tolist() + ids[stop:] for part in np.array_split(ids[start:stop], count)]

    def _preprocess_text(self, text: Any) -> str:
        if not isinstance(text, str):
            raise ValueError(f"a text encoder takes strings, not {text!r:.60}; give '' for a missing text")
        text = self._prompt + replace_surrogates(text.strip()[self._truncation])
        return text.lower() if self._lowercase else text

    def _embed_windows(self, windows: Sequence[Sequence[int]]) -> Vectors:
        vectors = self._network.embed_tokens(np.array(windows, np.int64), self._pooling)
        return normalize_rows(vectors[:, : self._max_width])
