"""Convolution and padding layers; also the pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonnx.base import ArgumentError, numeric_types
from gluonnx.gluon.block import HybridBlock
from gluonnx.gluon.edits import EditedDict
from gluonnx.gluon.nn import pooling
from gluonnx.gluon.nn.activations import optional_activation
from gluonnx.gluon.nn.pooling import *  # noqa: F403
from gluonnx.gluon.nn.pooling import _Pooling  # noqa: F401
from gluonnx.gluon.nn.windows import (
    PerAxis,
    check_layout,
    convolution_repr,
    per_axis,
    sizes,
    weight_shape,
)
from gluonnx.gluon.parameter_dict import ParameterDict

__all__ = [
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "ReflectionPad2D",
]
__all__ += pooling.__all__


class _Conv(HybridBlock):
    """A convolution of any rank, or its transpose. Libraries subclass it."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sequence[int],
        strides: PerAxis,
        padding: PerAxis,
        dilation: PerAxis,
        groups: int,
        layout: str,
        in_channels: int = 0,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        op_name: str = "Convolution",
        adj: Sequence[int] | None = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        # Libraries read these and `_kwargs` under the names that MXNet gave them.
        self._channels, self._in_channels, self._op_name = channels, in_channels, op_name
        rank = len(kernel_size)
        self._kwargs = EditedDict(
            kernel=kernel_size,
            stride=per_axis(strides, rank),
            dilate=per_axis(dilation, rank),
            pad=per_axis(padding, rank),
            num_filter=channels,
            num_group=groups,
            no_bias=not use_bias,
            layout=layout,
            **({} if adj is None else {"adj": adj}),
        )
        shape = weight_shape(self._kwargs, in_channels, transposed=op_name == "Deconvolution")
        self.weight = self.params.get(
            "weight", shape=shape, init=weight_initializer, allow_deferred_init=True
        )
        self.bias = (
            self.params.get(
                "bias", shape=(channels,), init=bias_initializer, allow_deferred_init=True
            )
            if use_bias
            else None
        )
        with self.name_scope():
            self.act = optional_activation(activation)

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        inputs = (x, weight) if bias is None else (x, weight, bias)
        out = getattr(F, self._op_name)(*inputs, name="fwd", **self._kwargs)
        return out if self.act is None else self.act(out)

    def __repr__(self) -> str:
        return convolution_repr(self, self._kwargs, self.weight, self.bias)


class Conv1D(_Conv):
    """Convolves sequences with `channels` filters. The arguments are those of `Conv2D`."""

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        strides: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        layout: str = "NCW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = sizes("kernel_size", kernel_size, 1)
        check_layout(layout, 1, channels_last=False)
        geometry = kernel, strides, padding, dilation, groups, layout, in_channels
        initializers = weight_initializer, bias_initializer
        super().__init__(channels, *geometry, activation, use_bias, *initializers, **kwargs)


class Conv2D(_Conv):
    """Convolves images with `channels` filters.

    Args:
        padding: zeros added on both sides.
        groups: splits the input and output channels into this many independent convolutions.
        layout: `NCHW` or `NHWC`.
        in_channels: 0 takes the number from the first input.
    """

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        strides: PerAxis = (1, 1),
        padding: PerAxis = (0, 0),
        dilation: PerAxis = (1, 1),
        groups: int = 1,
        layout: str = "NCHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = sizes("kernel_size", kernel_size, 2)
        check_layout(layout, 2)
        geometry = kernel, strides, padding, dilation, groups, layout, in_channels
        initializers = weight_initializer, bias_initializer
        super().__init__(channels, *geometry, activation, use_bias, *initializers, **kwargs)


class Conv3D(_Conv):
    """Convolves volumes with `channels` filters. The arguments are those of `Conv2D`."""

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        strides: PerAxis = (1, 1, 1),
        padding: PerAxis = (0, 0, 0),
        dilation: PerAxis = (1, 1, 1),
        groups: int = 1,
        layout: str = "NCDHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = sizes("kernel_size", kernel_size, 3)
        check_layout(layout, 3)
        geometry = kernel, strides, padding, dilation, groups, layout, in_channels
        initializers = weight_initializer, bias_initializer
        super().__init__(channels, *geometry, activation, use_bias, *initializers, **kwargs)


class Conv1DTranspose(_Conv):
    """The transpose of `Conv1D`. `output_padding` lengthens the output at the far end."""

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        strides: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        layout: str = "NCW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = sizes("kernel_size", kernel_size, 1)
        check_layout(layout, 1, channels_last=False)
        adj = sizes("output_padding", output_padding, 1)
        kwargs = {"op_name": "Deconvolution", "adj": adj} | kwargs
        geometry = kernel, strides, padding, dilation, groups, layout, in_channels
        initializers = weight_initializer, bias_initializer
        super().__init__(channels, *geometry, activation, use_bias, *initializers, **kwargs)
        self.outpad = adj


class Conv2DTranspose(_Conv):
    """The transpose of `Conv2D`. `output_padding` lengthens the output at the far end."""

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        strides: PerAxis = (1, 1),
        padding: PerAxis = (0, 0),
        output_padding: PerAxis = (0, 0),
        dilation: PerAxis = (1, 1),
        groups: int = 1,
        layout: str = "NCHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = sizes("kernel_size", kernel_size, 2)
        check_layout(layout, 2)
        adj = sizes("output_padding", output_padding, 2)
        kwargs = {"op_name": "Deconvolution", "adj": adj} | kwargs
        geometry = kernel, strides, padding, dilation, groups, layout, in_channels
        initializers = weight_initializer, bias_initializer
        super().__init__(channels, *geometry, activation, use_bias, *initializers, **kwargs)
        self.outpad = adj


class Conv3DTranspose(_Conv):
    """The transpose of `Conv3D`. `output_padding` lengthens the output at the far end."""

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        strides: PerAxis = (1, 1, 1),
        padding: PerAxis = (0, 0, 0),
        output_padding: PerAxis = (0, 0, 0),
        dilation: PerAxis = (1, 1, 1),
        groups: int = 1,
        layout: str = "NCDHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = sizes("kernel_size", kernel_size, 3)
        check_layout(layout, 3)
        adj = sizes("output_padding", output_padding, 3)
        kwargs = {"op_name": "Deconvolution", "adj": adj} | kwargs
        geometry = kernel, strides, padding, dilation, groups, layout, in_channels
        initializers = weight_initializer, bias_initializer
        super().__init__(channels, *geometry, activation, use_bias, *initializers, **kwargs)
        self.outpad = adj


class ReflectionPad2D(HybridBlock):
    """Pads NCHW images by mirroring them: one number, or a start and an end for all four axes."""

    def __init__(self, padding: PerAxis = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths: Any = (0,) * 4 + (padding,) * 4 if isinstance(padding, numeric_types) else padding
        if len(widths) != 8:
            raise ArgumentError(f"padding is {padding}, but must be one number or 8 of them")
        self._padding = widths

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
