"""The samples of one batch, with the values of `dataset[i]` but in less time.

Only the library's own data sets and transforms are taken apart. A subclass or a hook may do
anything, so it is called as written: in this thread, and for one sample after the other.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gluonnx.gluon.data.dataset import _LazyTransformDataset, _on_first, _SampledDataset
from gluonnx.gluon.data.vision import datasets, transforms
from gluonnx.gluon.nn import HybridSequential
from gluonnx.ir.mode import mode
from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.pixels import threads

Step = Callable[[Any], Any]

_DECODING = datasets.ImageRecordDataset, datasets.ImageFolderDataset
# These draw nothing, and give each image of a batch what they give it alone.
_BATCHABLE = transforms.Cast, transforms.ToTensor, transforms.Normalize


def fetch(dataset: Any, indices: Sequence[Any], threaded: bool) -> list[Any]:
    """`[dataset[i] for i in indices]`. If `threaded`, images are decoded in threads."""
    each, batched = _split(_first_transform(dataset))
    if not batched or mode.recording:
        return list(_samples(dataset, indices, threaded))
    samples: list[list[Any]] = []
    waiting: dict[tuple[Any, ...], dict[int, Array]] = {}  # small images, by kind and place
    for sample in _samples(dataset._data, indices, threaded):
        image, *others = sample if isinstance(sample, tuple) else (sample,)
        image = _through(each, image)
        if _is_small(image):
            kind = type(image), image.context, image.shape, image.dtype
            # A copy, since the data set may write its next sample into the same array.
            waiting.setdefault(kind, {})[len(samples)] = image._data.copy()
        else:
            image = _through(batched, image)
        samples.append([image, *others])
    for (cls, ctx, _, _), images in waiting.items():
        batch = _through(batched, cls._wrap(np.stack([*images.values()]), ctx))
        for place, pixels in zip(images, batch._data):
            samples[place][0] = cls._wrap(pixels, ctx)
    return [tuple(x) if len(x) > 1 else x[0] for x in samples]


def _samples(dataset: Any, indices: Iterable[Any], threaded: bool) -> Iterator[Any]:
    if type(dataset) is _LazyTransformDataset:
        return (dataset._changed(x) for x in _samples(dataset._data, indices, threaded))
    if type(dataset) is _SampledDataset:
        return _samples(dataset._dataset, (dataset._indices[i] for i in indices), threaded)
    if threaded and type(dataset) in _DECODING and dataset._transform is None:
        return threads.mapped(dataset.__getitem__, indices, lambda sample: sample[0].size)
    return (dataset[i] for i in indices)


def _first_transform(dataset: Any) -> Step | None:
    """What `transform_first` was given, if that made the data set."""
    if type(dataset) is not _LazyTransformDataset:
        return None
    fn = dataset._fn
    return fn.args[0] if isinstance(fn, functools.partial) and fn.func is _on_first else None


def _is_plain(step: Any, kinds: tuple[type, ...]) -> bool:
    if type(step) not in kinds or vars(step).keys() & {"forward", "hybrid_forward"}:
        return False
    return not (step._forward_hooks or step._forward_pre_hooks or getattr(step, "_active", False))


def _steps(transform: Any) -> list[Step]:
    if not _is_plain(transform, (transforms.Compose, HybridSequential)):
        return [transform]
    return [step for child in transform for step in _steps(child)]


def _split(transform: Step | None) -> tuple[list[Step], list[Step]]:
    """The steps for each sample, and those after them that can take a batch."""
    each, batched = _steps(transform), list[Step]()
    while each and _is_plain(each[-1], _BATCHABLE):
        batched.insert(0, each.pop())
    return each, batched


def _is_small(image: Any) -> bool:
    """A large image is quicker alone, because it then stays in the cache from step to step."""
    is_image = isinstance(image, NDArray) and image.ndim == 3 and image.stype == "default"
    return is_image and image.size < threads.LARGE_IMAGE


def _through(steps: Sequence[Step], image: Any) -> Any:
    for step in steps:
        image = step(image)
    return image
