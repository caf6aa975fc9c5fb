"""Sentences as numbers, in batches of similar length."""

from __future__ import annotations

import bisect
import itertools
import logging
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gluonnx.base import ArgumentError
from gluonnx.io.base import DataBatch, DataDesc, DataIter
from gluonnx.ndarray.ndarray import array

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """The sentences as numbers, and the vocabulary.

    Without a `vocab`, words are numbered from `start_label` as they appear, and `invalid_key` has
    `invalid_label`. A word that a given `vocab` lacks counts as `unknown_token`, which is added.
    """
    table = {invalid_key: invalid_label} if vocab is None else vocab
    used = {invalid_label, *table.values()}
    unused = (number for number in itertools.count(start_label) if number not in used)

    def encoded(word: Any) -> int:
        if vocab is not None and word not in table:
            if not unknown_token:
                raise ArgumentError(f"the vocabulary lacks {word!r:.80}; give an unknown_token")
            word = unknown_token
        if word not in table:
            table[word] = next(unused)
        return table[word]

    return [[*map(encoded, sentence)] for sentence in sentences], table


class BucketSentenceIter(DataIter):
    """Shuffled batches for a language model: each word's label is the word after it.

    A sentence is filled up with `invalid_label` to the next of the lengths in `buckets`. By default
    those are the lengths that a whole batch of sentences has. `layout` is NT or TN.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        if layout not in ("NT", "TN"):
            raise ArgumentError(f"layout is {layout!r}, but must be NT or TN")
        self.data_name, self.label_name = data_name, label_name
        self.invalid_label, self.dtype, self.layout = invalid_label, dtype, layout
        counts = Counter(map(len, sentences))
        lengths = sorted(buckets or (n for n in counts if n and counts[n] >= batch_size))
        rows: dict[int, list[list[int]]] = {length: [] for length in lengths}
        for words in sentences:
            if (place := bisect.bisect_left(lengths, len(words))) < len(lengths):
                rows[lengths[place]].append(
                    [*words, *[invalid_label] * (lengths[place] - len(words))]
                )
        self.buckets = [length for length in rows if rows[length]]
        if not self.buckets:
            raise ArgumentError("no sentence fits a bucket; give buckets, or a smaller batch_size")
        if dropped := len(sentences) - sum(map(len, rows.values())):
            logging.getLogger(__name__).warning(
                "%d sentences exceed the largest bucket and are left out", dropped
            )
        self.data = [np.array(rows[length], dtype) for length in self.buckets]
        self.default_bucket_key = self.buckets[-1]
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        self.idx = [
            (bucket, number * batch_size)
            for bucket, block in enumerate(self.data)
            for number in range(len(block) // batch_size)
        ]
        self.reset()

    def _described(self, length: int) -> tuple[list[DataDesc], list[DataDesc]]:
        shape = tuple(self.batch_size if axis == "N" else length for axis in self.layout)
        data, label = (
            DataDesc(x, shape, layout=self.layout) for x in (self.data_name, self.label_name)
        )
        return [data], [label]

    def reset(self) -> None:
        random.shuffle(self.idx)
        for block in self.data:
            np.random.shuffle(block)
        self.curr_idx = 0

    def next(self) -> DataBatch:
        if self.curr_idx >= len(self.idx):
            raise StopIteration
        (bucket, start), self.curr_idx = self.idx[self.curr_idx], self.curr_idx + 1
        words = self.data[bucket][start : start + self.batch_size]
        following = np.pad(words[:, 1:], ((0, 0), (0, 1)), constant_values=self.invalid_label)
        data, label = (
            array(x if self.layout == "NT" else x.T, dtype=self.dtype) for x in (words, following)
        )
        key = self.buckets[bucket]
        return DataBatch([data], [label], 0, None, key, *self._described(key))
