"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonnx.gluon.block import HybridBlock
from gluonnx.gluon.edits import EditedDict
from gluonnx.gluon.nn.windows import PerAxis, check_layout, per_axis, sizes

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
]


class _Pooling(HybridBlock):
    """Pooling of any rank and kind."""

    def __init__(
        self,
        pool_size: Sequence[int],
        strides: PerAxis | None,
        padding: PerAxis,
        ceil_mode: bool,
        global_pool: bool,
        pool_type: str,
        layout: str,
        count_include_pad: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        rank = len(pool_size)
        check_layout(layout, rank)
        self._kwargs = EditedDict(
            kernel=pool_size,
            stride=pool_size if strides is None else per_axis(strides, rank),
            pad=per_axis(padding, rank),
            global_pool=global_pool,
            pool_type=pool_type,
            layout=layout,
            pooling_convention="full" if ceil_mode else "valid",
            **({} if count_include_pad is None else {"count_include_pad": count_include_pad}),
        )

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        given = self._kwargs
        shown = {
            "size": given["kernel"],
            "stride": given["stride"],
            "padding": given["pad"],
            "ceil_mode": given["pooling_convention"] == "full",
        } | {key: given[key] for key in ("global_pool", "pool_type", "layout")}
        return f"{type(self).__name__}({', '.join(f'{key}={x}' for key, x in shown.items())})"


class MaxPool1D(_Pooling):
    """The maximum of each window of a sequence. The arguments are those of `MaxPool2D`."""

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        window = sizes("pool_size", pool_size, 1), strides, padding, ceil_mode
        super().__init__(*window, False, "max", layout, **kwargs)


class MaxPool2D(_Pooling):
    """The maximum of each window of an image.

    Args:
        strides: by default `pool_size`, so that windows do not overlap.
        ceil_mode: whether to keep a last window that overhangs the input.
    """

    def __init__(
        self,
        pool_size: PerAxis = (2, 2),
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        layout: str = "NCHW",
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        window = sizes("pool_size", pool_size, 2), strides, padding, ceil_mode
        super().__init__(*window, False, "max", layout, **kwargs)


class MaxPool3D(_Pooling):
    """The maximum of each window of a volume. The arguments are those of `MaxPool2D`."""

    def __init__(
        self,
        pool_size: PerAxis = (2, 2, 2),
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        **kwargs: Any,
    ) -> None:
        window = sizes("pool_size", pool_size, 3), strides, padding, ceil_mode
        super().__init__(*window, False, "max", layout, **kwargs)


class AvgPool1D(_Pooling):
    """The mean of each window of a sequence. The arguments are those of `AvgPool2D`."""

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        window = sizes("pool_size", pool_size, 1), strides, padding, ceil_mode
        super().__init__(*window, False, "avg", layout, count_include_pad, **kwargs)


class AvgPool2D(_Pooling):
    """The mean of each window of an image.

    Args:
        strides: by default `pool_size`, so that windows do not overlap.
        ceil_mode: whether to keep a last window that overhangs the input.
        count_include_pad: whether the padding counts in the divisor.
    """

    def __init__(
        self,
        pool_size: PerAxis = (2, 2),
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        layout: str = "NCHW",
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        window = sizes("pool_size", pool_size, 2), strides, padding, ceil_mode
        super().__init__(*window, False, "avg", layout, count_include_pad, **kwargs)


class AvgPool3D(_Pooling):
    """The mean of each window of a volume. The arguments are those of `AvgPool2D`."""

    def __init__(
        self,
        pool_size: PerAxis = (2, 2, 2),
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        window = sizes("pool_size", pool_size, 3), strides, padding, ceil_mode
        super().__init__(*window, False, "avg", layout, count_include_pad, **kwargs)


class GlobalMaxPool1D(_Pooling):
    """The maximum of each channel of sequences. The pooled axis stays, with size 1."""

    def __init__(self, layout: str = "NCW", **kwargs: Any) -> None:
        super().__init__((1,), None, 0, True, True, "max", layout, **kwargs)


class GlobalMaxPool2D(_Pooling):
    """The maximum of each channel of images. The pooled axes stay, with size 1."""

    def __init__(self, layout: str = "NCHW", **kwargs: Any) -> None:
        super().__init__((1, 1), None, 0, True, True, "max", layout, **kwargs)


class GlobalMaxPool3D(_Pooling):
    """The maximum of each channel of volumes. The pooled axes stay, with size 1."""

    def __init__(self, layout: str = "NCDHW", **kwargs: Any) -> None:
        super().__init__((1, 1, 1), None, 0, True, True, "max", layout, **kwargs)


class GlobalAvgPool1D(_Pooling):
    """The mean of each channel of sequences. The pooled axis stays, with size 1."""

    def __init__(self, layout: str = "NCW", **kwargs: Any) -> None:
        super().__init__((1,), None, 0, True, True, "avg", layout, **kwargs)


class GlobalAvgPool2D(_Pooling):
    """The mean of each channel of images. The pooled axes stay, with size 1."""

    def __init__(self, layout: str = "NCHW", **kwargs: Any) -> None:
        super().__init__((1, 1), None, 0, True, True, "avg", layout, **kwargs)


class GlobalAvgPool3D(_Pooling):
    """The mean of each channel of volumes. The pooled axes stay, with size 1."""

    def __init__(self, layout: str = "NCDHW", **kwargs: Any) -> None:
        super().__init__((1, 1, 1), None, 0, True, True, "avg", layout, **kwargs)
