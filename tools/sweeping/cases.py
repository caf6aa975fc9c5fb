"""Large inputs for the operators that the sweep's default, square matrices, does not suit."""

from __future__ import annotations

import math
from typing import NamedTuple

SIDE = 1024


class Input(NamedTuple):
    """Uniform values from `low` up to `high`, then arranged as `form` in worker.py says."""

    shape: tuple[int, ...]
    low: float = 0.1
    high: float = 0.9
    form: str = "plain"
    dtype: str = "float32"


class Case(NamedTuple):
    operator: str
    variant: str
    inputs: tuple[Input, ...]
    attrs: dict[str, object]  # among them `out`, the positions of the inputs to write to

    @property
    def title(self) -> str:
        return f"{self.operator} {self.variant}".strip()


def positive(*shape: int) -> Input:
    return Input(shape)


def signed(*shape: int) -> Input:
    return Input(shape, -2, 2)


def whole(high: int, *shape: int, low: int = 0, dtype: str = "float32") -> Input:
    return Input(shape, low, high, "whole", dtype)


def boxes(*shape: int) -> Input:
    return Input(shape, 0, 1, "boxes")


CASES: list[Case] = []


def add(operators: str, *inputs: Input, variant: str = "", **attrs: object) -> None:
    CASES.extend(Case(name, variant, inputs, attrs) for name in operators.split())


SQUARE = (SIDE, SIDE)
COUNT = math.prod(SQUARE)
P, X, ROW, LONG = positive(*SQUARE), signed(*SQUARE), signed(SIDE), signed(COUNT)
IMAGES, CHANNELS, SCORES = signed(8, 32, 64, 64), positive(32), signed(128, 10_000)
INTEGERS, FLAGS = whole(100, *SQUARE, low=1, dtype="int32"), whole(2, *SQUARE)
MASK, PLACES = whole(2, *SQUARE, dtype="bool"), whole(SIDE, SIDE)

# Element by element
add("abs relu sign erf sigmoid tanh softsign hard_sigmoid round rint fix _npx_relu", X)
add("_npi_absolute _npi_sign _npx_sigmoid _contrib_sign_ste _contrib_round_ste", X)
add("erfinv", Input(SQUARE, -0.999, 0.999))
add("arccosh _npi_arccosh gamma gammaln", Input(SQUARE, 1.1, 5))
add("smooth_l1", X, scalar=1.0)
add("clip", X, a_min=-1, a_max=1)
add("Cast amp_cast", X, dtype="float16")
add("amp_multicast", X, X._replace(dtype="float16"), num_outputs=2)
add("broadcast_add broadcast_mul broadcast_maximum", X, ROW, variant="row")
add("broadcast_add broadcast_mul", IMAGES, signed(1, 32, 1, 1), variant="channels")
add("_power_scalar _npi_power_scalar", P, variant="square", scalar=2)
add("_npi_bitwise_and _npi_bitwise_or _npi_bitwise_xor _npi_lcm", INTEGERS, INTEGERS)
add("_npi_bitwise_and_scalar _npi_bitwise_or_scalar _npi_bitwise_xor_scalar", INTEGERS, scalar=6)
add("_npi_lcm_scalar", INTEGERS, scalar=6)
add("_npi_bitwise_not", INTEGERS)
add("where", FLAGS, X, X)
add("_npi_where", MASK, X, X)
add("_npi_where_lscalar _npi_where_rscalar", MASK, X, scalar=1.0)
add("_npi_where_scalar2", MASK, x=1.0, y=2.0)
add("_npi_polyval", signed(5), X)
for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
    add("Activation", X, variant=kind, act_type=kind)
for kind in ("leaky", "elu", "selu", "gelu"):
    add("LeakyReLU", X, variant=kind, act_type=kind)
add("LeakyReLU", IMAGES, CHANNELS, variant="prelu", act_type="prelu")

# Reductions and order
for variant, axis in (("all", None), ("rows", 1), ("columns", 0)):
    add("sum mean max min norm nansum _np_sum _np_max _npi_mean", X, variant=variant, axis=axis)
    add("argmax _npi_argmax _npi_var _np_cumsum", X, variant=variant, axis=axis)
add("sum max", signed(COUNT // 4, 4), variant="short rows", axis=1)
add("sum mean", IMAGES, variant="channels", axis=(0, 2, 3))
add("prod nanprod _np_prod", Input(SQUARE, 0.99, 1.01), axis=1)
add("argmin _npi_argmin _np_min _npi_std _npi_diff sort argsort", X, axis=1)
add("moments", X, axes=(1,))
add("_np_any _np_all", MASK, axis=1)
add("_npi_average", X, P, axis=1, weighted=True)
add("_npi_percentile", X, axis=1, q_scalar=30.0)
add("_npi_norm", X, ord=2, axis=(1,), flag=-1)
add("topk", SCORES, k=5, ret_typ="both")
add("topk", SCORES, variant="1", k=1)
add("topk", SCORES, variant="mask", k=100, ret_typ="mask")
add("topk", LONG, variant="vector", k=1000, ret_typ="value")
add("_npi_unique", whole(1000, COUNT))
add("_npi_bincount", whole(1000, COUNT, dtype="int64"))
add("_histogram", X, bin_cnt=100, range=(-2, 2))
add("_npx_nonzero", FLAGS)

# Shapes
add("Reshape", X, shape=(-1, 64))
add("_np_reshape _npx_reshape", X, newshape=(-1, 64))
add("squeeze _np_squeeze", signed(SIDE, 1, SIDE))
add("cast_storage", X, stype="default")
add("transpose _np_transpose", X, axes=(1, 0))
add("transpose", IMAGES, variant="to NHWC", axes=(0, 2, 3, 1))
add("transpose", signed(8, 224, 224, 3), variant="to NCHW", axes=(0, 3, 1, 2))
add("transpose", signed(16, 128, 8, 64), variant="heads", axes=(0, 2, 1, 3))
add("SwapAxis", IMAGES, dim1=1, dim2=3)
add("_np_moveaxis", IMAGES, source=(1,), destination=(3,))
add("expand_dims reverse _npi_flip", X, axis=1)
add("_np_roll", X, shift=(5,), axis=(1,))
add("_npi_rot90", X, k=1, axes=(0, 1))
add("depth_to_space space_to_depth", IMAGES, block_size=2)
add("slice", X, begin=(1, 1), end=(-1, -1))
add("slice", X, variant="steps", begin=(0, 0), end=SQUARE, step=(2, 2))
add("slice_axis", X, axis=1, begin=1, end=-1)
add("slice_like", X, signed(1000, 1000))
add("_slice_assign", X, signed(1000, 1000), begin=(0, 0), end=(1000, 1000))
add("_slice_assign_scalar", X, begin=(0, 0), end=(1000, 1000), scalar=1)
add("SliceChannel", X, num_outputs=4)
add("_split_v2 _npi_hsplit", X, indices=(0, 100, 500), axis=1)
add("_npi_dsplit", IMAGES, indices=(0, 10, 30), axis=2)
add("Concat", X, X, dim=1, num_args=2)
add("add_n stack _npi_concatenate _npi_stack _npi_vstack _npi_hstack _npi_dstack", X, X)
add("_npi_column_stack _np_atleast_1d _np_atleast_2d _np_atleast_3d", X, X)
add("_rnn_param_concat", LONG, LONG, dim=0)
add("broadcast_to _npi_broadcast_to", signed(SIDE, 1), shape=SQUARE)
add("broadcast_axis", signed(SIDE, 1), axis=1, size=SIDE)
add("broadcast_like", signed(1, SIDE), X)
add("tile", signed(512, 512), reps=(2, 2))
add("repeat", signed(SIDE, 512), repeats=2, axis=1)
for mode in ("constant", "edge", "reflect"):
    add("Pad", IMAGES, variant=mode, mode=mode, pad_width=(0, 0, 0, 0, 2, 2, 2, 2))
add("_npi_pad", X, mode="constant", pad_width=((2, 2), (2, 2)))
add("Crop", IMAGES, h_w=(60, 60))
add("_np_diagflat _linalg_makediag", ROW)
add("_npi_ediff1d", LONG)
add("_npi_delete", X, int_ind=5, axis=1)
add("_npi_insert_scalar", X, ROW, int_ind=5, axis=1)
add("_npi_insert_slice", X, signed(SIDE, 128), start=0, stop=SIDE, step=8, axis=1)
add("_npi_insert_tensor", X, signed(SIDE, 64), whole(SIDE, 64, dtype="int64"), axis=1)

# Indexing
add("take", X, PLACES)
add("take", X, PLACES, variant="columns", axis=1)
add("take", LONG, whole(COUNT, COUNT), variant="vector")
add("Embedding", whole(10_000, 64, 128), signed(10_000, 128), input_dim=10_000, output_dim=128)
add("pick batch_take", SCORES, whole(10_000, 128, dtype="int32"))
add("one_hot", PLACES, depth=SIDE)
add("gather_nd", X, whole(SIDE, 2, COUNT // 4))
add("scatter_nd", X, Input((1, SIDE), form="permutation"), shape=SQUARE)
add("_scatter_set_nd", X, X, Input((1, SIDE), form="permutation"), shape=SQUARE, out=(0,))
add("_contrib_index_copy", X, Input((SIDE,), form="permutation"), X)
add("_contrib_boolean_mask", X, whole(2, SIDE))
add("_npi_boolean_mask_assign_scalar", X, MASK, value=1.0, start_axis=0, out=(0,))
add("_npi_boolean_mask_assign_tensor", X, MASK, signed(1), start_axis=0, out=(0,))
add("_ravel_multi_index", whole(SIDE, 2, COUNT // 2), shape=SQUARE)
add("_unravel_index", whole(COUNT, COUNT // 2), shape=SQUARE)

# Creation and random draws
add("_zeros _ones _npi_zeros _npi_ones _npi_identity", shape=SQUARE, dtype="float32")
add("_full", shape=SQUARE, value=2)
add("_npi_full_like", X, fill_value=2)
add("_arange _npi_arange", start=0, stop=COUNT, dtype="float32")
add("_linspace _npi_logspace", start=0, stop=1, num=COUNT, dtype="float32")
add("_eye _npi_eye", N=SIDE, M=SIDE, dtype="float32")
add("_npi_hanning _npi_hamming _npi_blackman", M=COUNT, dtype="float32")
add("_npi_indices", dimensions=SQUARE, dtype="int32")
DRAWS, PARAMETER = (512, 512), Input((512,), 1, 5)
for law in ("uniform", "normal", "gamma", "exponential", "poisson"):
    add(f"_random_{law}", shape=DRAWS)
    add(f"_random_{law}_like", positive(*DRAWS))
add("_random_negative_binomial", shape=DRAWS, k=3, p=0.5)
add("_random_negative_binomial_like", positive(*DRAWS), k=3, p=0.5)
add("_random_generalized_negative_binomial", shape=DRAWS)
add("_random_generalized_negative_binomial_like", positive(*DRAWS))
add("_random_randint", low=0, high=100, shape=DRAWS)
add("_sample_exponential _sample_poisson", PARAMETER, shape=512)
add("_sample_uniform _sample_normal _sample_gamma", positive(512), PARAMETER, shape=512)
add("_sample_generalized_negative_binomial", PARAMETER, positive(512), shape=512)
add("_sample_negative_binomial", whole(5, 512, low=1), positive(512), shape=512)
add("_sample_multinomial", Input(SQUARE, form="simplex"), shape=16)
add("_sample_unique_zipfian", range_max=COUNT, shape=(4, 8192))
add("_npi_uniform _npi_uniform_n", low=0.0, high=1.0, size=DRAWS)
add("_npi_normal _npi_normal_n _npi_gumbel _npi_logistic", loc=0.0, scale=1.0, size=DRAWS)
add("_npi_exponential _npi_rayleigh", scale=1.0, size=DRAWS)
add("_npi_weibull _npi_pareto _npi_powerd", a=2.0, size=DRAWS)
add("_npi_gamma", shape=2.0, scale=1.0, size=DRAWS)
add("_npi_bernoulli", prob=0.5, logit=None, is_logit=False, size=DRAWS)
add("_npi_choice", a=1000, size=DRAWS, replace=True, weighted=False)
add("_npi_multinomial", n=100, pvals=(0.25,) * 4, size=(4096,))
add("Dropout", X, p=0.5, mode="always")
SAMPLES, COUNTS = positive(*DRAWS), whole(8, *DRAWS)
add("_random_pdf_uniform _random_pdf_normal", SAMPLES, Input((512,), -1, 0), PARAMETER)
add("_random_pdf_gamma", SAMPLES, PARAMETER, PARAMETER)
add("_random_pdf_exponential _random_pdf_poisson", COUNTS, PARAMETER)
add("_random_pdf_negative_binomial", COUNTS, PARAMETER, positive(512))
add("_random_pdf_generalized_negative_binomial", COUNTS, PARAMETER, positive(512))
add("_random_pdf_dirichlet", Input((512, 64, 8), form="simplex"), Input((512, 8), 1, 5))

# Products and linear algebra
M, BATCH = signed(512, 512), signed(32, 128, 128)
DEFINITE, LOWER = Input((256, 256), form="definite"), Input((256, 256), form="lower")
add("dot _np_dot _linalg_gemm2", M, M)
add("batch_dot _npi_matmul", BATCH, BATCH)
add("_linalg_gemm", M, M, M)
add("_linalg_syrk", M)
add("_npi_tensordot", M, M, a_axes_summed=(1,), b_axes_summed=(0,))
add("_npi_tensordot_int_axes", M, M, axes=1)
add("_npi_einsum", signed(8, 64, 64), signed(8, 64, 64), subscripts="bij,bjk->bik")
add("khatri_rao", signed(64, 256), signed(64, 256))
add("_linalg_potrf _linalg_inverse _linalg_det _linalg_slogdet _npi_cholesky", DEFINITE)
add("_linalg_gelqf _linalg_syevd _npi_svd _npi_eigh _npi_eigvalsh _npi_eig _npi_eigvals", DEFINITE)
add("_npi_pinv_scalar_rcond", DEFINITE)
add("_npi_pinv", DEFINITE, Input((), 1e-6, 1e-6))
add("_npi_tensorinv", DEFINITE, ind=1)
add("_npi_tensorsolve", DEFINITE, signed(256))
add("_linalg_potri", LOWER)
add("_linalg_trmm _linalg_trsm _npi_solve", LOWER, signed(256, 256))
add("_linalg_maketrian", signed(SIDE * (SIDE + 1) // 2))

# Layers
MAPS, WINDOW = signed(4, 32, 32, 32), {"kernel": (3, 3), "pad": (1, 1)}
FILTERS = signed(32, 32, 3, 3)
add("FullyConnected", signed(128, SIDE), X, ROW, num_hidden=SIDE)
add("Convolution Convolution_v1 Deconvolution", MAPS, FILTERS, num_filter=32, no_bias=1, **WINDOW)
DEPTHWISE = {"num_filter": 32, "num_group": 32, **WINDOW}
add("Convolution", IMAGES, signed(32, 1, 3, 3), CHANNELS, variant="depthwise", **DEPTHWISE)
add("im2col", MAPS, **WINDOW)
add("col2im", signed(4, 288, 1024), output_size=(32, 32), **WINDOW)
for kind in ("max", "avg"):
    add("Pooling Pooling_v1", IMAGES, variant=kind, pool_type=kind, kernel=(2, 2), stride=(2, 2))
    add("Pooling", IMAGES, variant=f"{kind} 3x3", pool_type=kind, stride=(2, 2), **WINDOW)
    add("Pooling", IMAGES, variant=f"{kind} global", pool_type=kind, global_pool=True)
add("_contrib_AdaptiveAvgPooling2D", IMAGES, output_size=(7, 7))
add("_contrib_BilinearResize2D", MAPS, height=100, width=100)
add("UpSampling", MAPS, scale=3, sample_type="nearest")
add("BatchNorm BatchNorm_v1 _contrib_BatchNormWithReLU", IMAGES, *[CHANNELS] * 4, fix_gamma=False)
add("_contrib_SyncBatchNorm", IMAGES, *[CHANNELS] * 4, key="sweep")
add("LayerNorm", X, ROW, ROW)
add("InstanceNorm", IMAGES, CHANNELS, CHANNELS)
add("GroupNorm", IMAGES, positive(4), positive(4), num_groups=4)
add("LRN", IMAGES, nsize=5)
add("softmax log_softmax softmin SoftmaxActivation", SCORES)
add("softmax log_softmax", signed(COUNT // 16, 16), variant="short rows")
add("softmax", IMAGES, variant="channels", axis=1)
add("softmax", X, whole(SIDE, SIDE, low=1, dtype="int32"), variant="lengths", use_length=True)
add("SoftmaxOutput SVMOutput softmax_cross_entropy", X, PLACES)
add("IdentityAttachKLSparseReg", P, positive(SIDE))

# Sequences
STEPS, LENGTHS = signed(128, 32, 256), whole(128, 32, low=1)
add("SequenceMask SequenceLast SequenceReverse", STEPS, LENGTHS, use_sequence_length=True)
for mode, gates in (("lstm", 4), ("gru", 3)):
    weights = Input((gates * 128 * (2 * 128 + 2),), -0.1, 0.1)
    states = [signed(1, 32, 128)] * (2 if mode == "lstm" else 1)
    sizes = {"state_size": 128, "num_layers": 1}
    add("RNN", signed(32, 32, 128), weights, *states, variant=mode, mode=mode, **sizes)
add("CTCLoss", signed(100, 32, 64), whole(64, 32, 20, low=1))
ATTENTION, INTERLEAVED = positive(32, 128, 128), "_contrib_interleaved_matmul"
add(f"{INTERLEAVED}_selfatt_qk", signed(128, 8, 768), heads=4)
add(f"{INTERLEAVED}_selfatt_valatt", signed(128, 8, 768), ATTENTION, heads=4)
add(f"{INTERLEAVED}_encdec_qk", signed(128, 8, 256), signed(128, 8, 512), heads=4)
add(f"{INTERLEAVED}_encdec_valatt", signed(128, 8, 512), ATTENTION, heads=4)
RATES, EVENTS = positive(64, 8), (positive(64, 200), whole(8, 64, 200, dtype="int32"))
ENDS = whole(200, 64, low=100), Input((64,), 200, 300)
add("_contrib_hawkesll", RATES, positive(8), positive(8), RATES, *EVENTS, *ENDS)

# Images
PHOTO = whole(256, 600, 600, 3, dtype="uint8")
add("_image_to_tensor _image_flip_left_right _image_flip_top_bottom _image_random_lighting", PHOTO)
add("_image_random_flip_left_right _image_random_flip_top_bottom", PHOTO)
add("_image_normalize", positive(3, 600, 600), mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
add("_image_resize", PHOTO, size=(400, 400))
add("_image_crop", PHOTO, x=10, y=10, width=500, height=500)
add("_image_adjust_lighting", PHOTO, alpha=(0.1, 0.1, 0.1))
for change in ("brightness", "contrast", "saturation", "hue"):
    add(f"_image_random_{change}", PHOTO, min_factor=0.5, max_factor=0.9)
add("_image_random_color_jitter", PHOTO, brightness=0.2, contrast=0.2, saturation=0.2, hue=0.2)

# Detection
ANCHORS, OFFSETS = boxes(1, 4000, 4), Input((2, 16_000), -0.5, 0.5)
REGIONS = Input((64, 5), 0, 31, "regions")
add("_contrib_MultiBoxPrior", signed(1, 1, 200, 200), sizes=(0.2, 0.4), ratios=(1, 2, 0.5))
add("_contrib_box_iou", boxes(1000, 4), boxes(500, 4))
add("_contrib_box_nms", boxes(2, 2000, 6), overlap_thresh=0.5)
add("_contrib_box_decode", signed(32, 4000, 4), ANCHORS)
MATCHES = whole(2, 32, 4000), whole(20, 32, 4000)
add("_contrib_box_encode", *MATCHES, boxes(32, 4000, 4), boxes(32, 20, 4), *[positive(4)] * 2)
add("_contrib_bipartite_matching", positive(4, 1000, 50), threshold=0.2)
add("_contrib_MultiBoxDetection", positive(2, 21, 4000), OFFSETS, ANCHORS, nms_topk=400)
add("_contrib_MultiBoxTarget", ANCHORS, boxes(8, 20, 5), signed(8, 21, 4000))
PROPOSALS = positive(1, 24, 32, 32), Input((1, 48, 32, 32), -0.5, 0.5), Input((1, 3), 512, 512)
add("_contrib_Proposal _contrib_MultiProposal", *PROPOSALS, rpn_min_size=0)
add("ROIPooling _contrib_ROIAlign", MAPS, REGIONS, pooled_size=(7, 7), spatial_scale=1)
add(
    "_contrib_RROIAlign",
    MAPS,
    Input((64, 6), 0, 16, "regions"),
    pooled_size=(7, 7),
    spatial_scale=1,
)
SENSITIVE = {"spatial_scale": 1, "output_dim": 8, "group_size": 7, "pooled_size": 7}
add("_contrib_PSROIPooling", signed(1, 392, 32, 32), REGIONS, **SENSITIVE)
add("_contrib_DeformablePSROIPooling", signed(1, 392, 32, 32), REGIONS, no_trans=1, **SENSITIVE)
SHIFTS, DEFORMED = signed(4, 18, 32, 32), {"num_filter": 32, "no_bias": True, **WINDOW}
add("_contrib_DeformableConvolution", MAPS, SHIFTS, FILTERS, **DEFORMED)
MODULATION = positive(4, 9, 32, 32)
add("_contrib_ModulatedDeformableConvolution", MAPS, SHIFTS, MODULATION, FILTERS, **DEFORMED)
add("Correlation", MAPS, MAPS, max_displacement=4, pad_size=4)
AFFINE = {"transform_type": "affine", "target_shape": (64, 64)}
add("GridGenerator", signed(128, 6), **AFFINE)
add("BilinearSampler", IMAGES, Input((8, 2, 64, 64), -1, 1))
add("SpatialTransformer", IMAGES, Input((8, 6), -0.5, 0.5), sampler_type="bilinear", **AFFINE)

# Updates
HALF, ONE, PAIR = P._replace(dtype="float16"), positive(1), positive(2)
add("mp_sgd_update", HALF, HALF, P, lr=0.1)
add("mp_sgd_mom_update mp_nag_mom_update", HALF, HALF, P, P, lr=0.1, momentum=0.9)
add("_adamw_update", P, X, P, P, ONE, lr=0.1, eta=1)
add("_mp_adamw_update", HALF, HALF, P, P, P, ONE, lr=0.1, eta=1)
add("rmspropalex_update", P, X, Input(SQUARE, 4, 5), P, P, lr=0.1)
add("mp_lamb_update_phase1", HALF, HALF, P, P, P, t=2, wd=0.1)
add("lamb_update_phase2", P, X, ONE, ONE, lr=0.1)
add("mp_lamb_update_phase2", HALF, X, ONE, ONE, P, lr=0.1)
EACH = {"lrs": (0.1, 0.1), "wds": (0.1, 0.1), "num_weights": 2}
for name, group in {
    "sgd": (P, X),
    "sgd_mom": (P, X, P),
    "mp_sgd": (HALF, HALF, P),
    "mp_sgd_mom": (HALF, HALF, P, P),
}.items():
    out = 0, len(group)
    add(f"multi_{name}_update", *group * 2, out=out, **EACH)
    add(f"preloaded_multi_{name}_update", *group * 2, PAIR, PAIR, num_weights=2, out=out)
ADAMW = {"lrs": (0.1,), "wds": (0.1,), "etas": (1,), "num_weights": 1}
LAMB = {"learning_rates": (0.1,), "wds": (0.1,), "step_count": (2,), "num_tensors": 1}
for prefix, group in (("_multi", (P, X, P, P)), ("_multi_mp", (HALF, HALF, P, P, P))):
    add(f"{prefix}_adamw_update", *group, ONE, out=(0,), **ADAMW)
    add(f"{prefix}_lamb_update", *group, out=(0,), **LAMB)
add("multi_sum_sq multi_all_finite reset_arrays", X, X, num_arrays=2)
add("multi_lars", *[positive(COUNT)] * 4, eta=0.1, eps=1e-8)

# For operators without a case: these attributes, where an operator has no default for them.
REQUIRED = {"lr": 0.1, "wd": 0.1, "t": 2}
SCALAR = 0.6
