"""Working on images in threads. OpenCV and numpy release the GIL while they compute."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from gluonnx.ir.mode import mode

Item = TypeVar("Item")
Result = TypeVar("Result")

DECODING_THREADS = 4  # MXNet's default for `preprocess_threads`
# In a smaller image most of the time goes to Python, for which threads only compete.
LARGE_IMAGE = 1 << 15  # values


def _set_modes(np_shape: bool, np_array: bool) -> None:
    mode.np_shape, mode.np_array = np_shape, np_array


def mapped(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    size: Callable[[Result], int],
    threads: int = DECODING_THREADS,
) -> Iterator[Result]:
    """`map`, which goes on in threads once `size` of a result tells of a large image.

    Only a few results are made ahead, so a batch of photographs is never held at full size.
    """
    items = iter(items)
    for result in map(function, items):
        yield result
        if threads > 1 and size(result) >= LARGE_IMAGE:
            break
    modes = mode.np_shape, mode.np_array
    with ThreadPoolExecutor(max(threads, 1), initializer=_set_modes, initargs=modes) as pool:

        def started(item: Item) -> Callable[[], Result]:
            try:
                return pool.submit(function, item).result
            except RuntimeError:  # a pool takes no work once the main thread has ended
                return lambda: function(item)

        ahead: deque[Callable[[], Result]] = deque()
        while True:
            ahead.extend(map(started, islice(items, 2 * threads - len(ahead))))
            if not ahead:
                return
            yield ahead.popleft()()
