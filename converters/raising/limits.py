"""What gluonnx's operators accept, and those of MXNet 1.9.1 on a CPU do not.

The types come from running the recorded operator cases in MXNet with each type in turn.
"""

from __future__ import annotations

from collections.abc import Callable

from gluonnx.ir.graph import Node
from gluonnx.ir.types import BOOL, DTYPES, FLOAT16, FLOAT64, DType
from gluonnx.ops.dtypes import Attrs
from gluonnx.ops.nodes import call_of

MXNET_DTYPES = DTYPES[:8]
MOST_AXES = 5  # of MXNet's kernels for broadcasting, reducing and slicing
MOST_TRANSPOSED_AXES = 6
RANKS = {
    "LRN": range(4, 5),
    "slice": range(MOST_AXES + 1),
    **dict.fromkeys(("transpose", "_np_transpose"), range(MOST_TRANSPOSED_AXES + 1)),
}

_FLOAT32_ONLY = """
    BatchNorm_v1 CTCLoss Crop GridGenerator IdentityAttachKLSparseReg InstanceNorm LRN
    SoftmaxActivation _contrib_BatchNormWithReLU _contrib_MultiBoxDetection _contrib_MultiBoxPrior
    _contrib_MultiBoxTarget _contrib_MultiProposal _contrib_Proposal _contrib_SyncBatchNorm
    _contrib_interleaved_matmul_encdec_qk _contrib_interleaved_matmul_encdec_valatt
    _contrib_interleaved_matmul_selfatt_qk _contrib_interleaved_matmul_selfatt_valatt
"""
PRODUCTS = (
    *("FullyConnected", "batch_dot", "dot"),
    *("_np_dot", "_npi_matmul", "_npi_tensordot", "_npi_tensordot_int_axes"),
)
_NO_FLOAT16 = """
    Convolution Convolution_v1 Deconvolution RNN SpatialTransformer _contrib_DeformableConvolution
    _contrib_ModulatedDeformableConvolution _image_resize _npi_around _npi_cholesky _npi_eig
    _npi_eigh _npi_eigvals _npi_eigvalsh _npi_pinv _npi_pinv_scalar_rcond _npi_solve _npi_svd
    _npi_tensorinv _npi_tensorsolve argsort sort
"""
_NO_INTEGERS = """
    Activation Crop Dropout LinearRegressionOutput MAERegressionOutput MakeLoss Pad UpSampling
    _linalg_makediag _linalg_maketrian _npi_arctan2 _npi_hypot col2im im2col
"""
_MOVING_NO_BOOL = """
    Concat Embedding SequenceLast SequenceMask SequenceReverse SliceChannel SwapAxis
    _contrib_index_copy _image_crop _np_diag _np_diagflat _np_diagonal _np_moveaxis _np_roll
    _np_transpose _npi_argmax _npi_argmin _npi_boolean_mask_assign_tensor _npi_column_stack
    _npi_delete _npi_dsplit _npi_dstack _npi_flip _npi_hsplit _npi_hstack _npi_insert_scalar
    _npi_insert_slice _npi_insert_tensor _npi_rot90 _npi_tril _npi_triu _npi_vstack
    _ravel_multi_index _rnn_param_concat _slice_assign _slice_assign_scalar _split_v2 _unravel_index
    argmax argmin argsort depth_to_space diag gather_nd one_hot pick reverse scatter_nd slice_axis
    slice_like sort space_to_depth topk transpose where
"""
_COMPUTING_NO_BOOL = """
    _contrib_arange_like _contrib_div_sqrt_dim _contrib_quadratic _image_normalize
    _image_random_contrast _image_random_hue _npi_average _npi_diff _npi_percentile _npi_polyval
    _npi_std _npi_var khatri_rao moments
"""
SELECTING = frozenset(_MOVING_NO_BOOL.split())  # their result for bools is that for 0 and 1
_LACKING = {
    FLOAT64.name: {*_FLOAT32_ONLY.split()},
    FLOAT16.name: {*PRODUCTS, *(_FLOAT32_ONLY + _NO_FLOAT16).split()},
    "integer": {*PRODUCTS, *_NO_INTEGERS.split()},
    BOOL.name: {*PRODUCTS, *SELECTING, *(_NO_INTEGERS + _COMPUTING_NO_BOOL).split()},
}


def lacks_kernel(op: str, dtype: DType) -> bool:
    """Whether MXNet's operator fails on an input of this type."""
    if dtype == FLOAT16 and op.startswith("_linalg_"):
        return True
    return op in _LACKING.get("integer" if dtype.kind in "iu" else dtype.name, ())


def _recurrent(attrs: Attrs) -> str:
    options = ("use_sequence_length", "lstm_state_clip_min", "projection_size")
    used = [name for name in options if attrs[name] is not None and attrs[name] is not False]
    return f"{used[0]} on a CPU" if used else ""


def _layout(attrs: Attrs) -> str:
    return "channels last on a CPU" if (attrs["layout"] or "").endswith("C") else ""


def _columns(attrs: Attrs) -> str:
    return "" if len(attrs["kernel"]) == 2 else "a window that has not two axes"


def _deformable(attrs: Attrs) -> str:
    divides = attrs["num_filter"] % attrs["num_deformable_group"] == 0
    return "" if divides else "deformable groups that do not divide the filters"


def _padding(attrs: Attrs) -> str:
    widths = attrs["pad_width"]
    spatial = len(widths) in (8, 10) and not any(widths[:4])
    return "" if spatial else "padding beyond the spatial axes of images and volumes"


def _slicing(attrs: Attrs) -> str:
    return f"more than {MOST_AXES} axes" if len(attrs["begin"]) > MOST_AXES else ""


def _transposing(attrs: Attrs) -> str:
    too_many = len(attrs["axes"] or ()) > MOST_TRANSPOSED_AXES
    return f"more than {MOST_TRANSPOSED_AXES} axes" if too_many else ""


def _reducing(attrs: Attrs) -> str:
    return "" if attrs["initial"] is None else "initial"


_LIMITS: dict[str, Callable[[Attrs], str]] = {
    "RNN": _recurrent,
    "Pad": _padding,
    "_npi_boolean_mask_assign_tensor": lambda attrs: "symbols, but only arrays",
    **dict.fromkeys(("Convolution", "Convolution_v1", "Deconvolution"), _layout),
    "slice": _slicing,
    "_contrib_ModulatedDeformableConvolution": _deformable,
    **dict.fromkeys(("im2col", "col2im"), _columns),
    **dict.fromkeys(("transpose", "_np_transpose"), _transposing),
    **dict.fromkeys(("_np_sum", "_np_prod", "_np_max", "_np_min", "_npi_mean"), _reducing),
}


def missing_form(node: Node) -> str:
    """Why MXNet cannot run a node with these attributes, or nothing."""
    op, attrs, _, _ = call_of(node)
    if not op.in_mxnet:
        return "MXNet 1.9.1 has no such operator"
    lack = _LIMITS[op.name](attrs) if op.name in _LIMITS else ""
    return lack and f"MXNet's operator does not support {lack}"
