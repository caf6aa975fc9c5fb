"""Small ONNX models in ONNX's text form, most with dynamic axes. onnxruntime is their oracle.

`python -m tests.converters.onnx_import.cases FOLDER` writes them for tools/check_in_mxnet.py.
"""

# ruff: noqa: E501 (a case on each line)

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from tests.support import rand

SIZES = [{"N": 2, "S": 5, "H": 7, "W": 8}, {"N": 1, "S": 3, "H": 10, "W": 5}]
END = 2**63 - 1


def build(inputs, body, opset=17, outputs="y", functions="", **arrays):
    """A tuple stands for random weights of that shape, a list for int64 or float32 constants."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "own": 1]>'
    model = onnx.parser.parse_model(
        f"{header} model ({inputs}) => ({outputs}) {{{body}}} {functions}"
    )
    for seed, (name, x) in enumerate(arrays.items()):
        x = rand(*x, seed=seed) if isinstance(x, tuple) else x
        if not isinstance(x, np.ndarray | np.generic):
            x = np.float32(x) if np.asarray(x).dtype.kind == "f" else np.int64(x)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), name))
    return model


def save(model, path="model.onnx"):
    onnx.save(model, path)
    return path


def feeds(model, sizes):
    """Integers are valid indices, from either end, of an axis of size 3."""
    arrays = {}
    for seed, info in enumerate(model.graph.input):
        kind = info.type.tensor_type
        x = rand(*(dim.dim_value or sizes[dim.dim_param] for dim in kind.shape.dim), seed=seed + 50)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        x = {"f": x, "b": x > 0, "u": abs(x) * 250}.get(dtype.kind, np.floor(x * 3))
        arrays[info.name] = np.asarray(x).astype(dtype)
    return arrays


def oracle(model, arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, arrays)


class Case(NamedTuple):
    name: str
    arguments: tuple
    options: dict

    def model(self):
        return build(*self.arguments, **self.options)


def case(name, *arguments, **options):
    return Case(name, arguments, options)


IMAGE, FIXED_IMAGE, TEXT = "float[N,2,H,W] x", "float[N,2,7,8] x", "float[N,S,6] x"
STEPS, FIXED_STEPS = "float[S,N,3] x", "float[4,2,3] x"
SHAPE = "s = Shape(x) n = Slice(s, i0, i1) t = Slice(s, i1, i2) "
INDEX = {f"i{i}": [i] for i in range(4)} | {"rest": [-1], "zero": 0, "one": 1}
POSITIVE = abs(rand(2, seed=9)) + 0.5

# fmt: off
CASES = [
    case("conv", IMAGE, "y = Conv<pads=[1,2,1,2], strides=[2,1], group=2>(x, w, b)", w=(4, 1, 3, 3), b=(4,)),
    case("conv-uneven", IMAGE, "y = Conv<pads=[0,1,2,0], dilations=[2,1]>(x, w)", 7, w=(3, 2, 2, 3)),
    case("conv-same", IMAGE, 'y = Conv<auto_pad="SAME_LOWER">(x, w)', w=(3, 2, 2, 4)),
    case("conv-same-strided", IMAGE, 'y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', w=(3, 2, 3, 3)),
    case("conv-1d", "float[N,2,W] x", "y = Conv<pads=[2,0]>(x, w, b)", w=(3, 2, 3), b=(3,)),
    case("conv-3d", "float[N,2,S,H,W] x", "y = Conv<dilations=[1,2,1]>(x, w)", w=(2, 2, 2, 2, 2)),
    case("conv-half", "float16[N,2,H,W] x", "y = Conv(x, w)", w=rand(3, 2, 3, 3, dtype=np.float16)),
    case("deconv", IMAGE, "y = ConvTranspose<strides=[2,3], pads=[1,1,1,1], output_padding=[1,0], group=2>(x, w, b)", w=(2, 2, 3, 3), b=(4,)),
    case("deconv-uneven", IMAGE, "y = ConvTranspose<strides=[2,2], dilations=[2,1], pads=[0,2,1,0]>(x, w, b)", w=(2, 3, 2, 3), b=(3,)),
    case("deconv-same", IMAGE, 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)', w=(2, 3, 3, 4)),
    case("max-pool", IMAGE, "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", 11),
    case("max-pool-uneven", IMAGE, "y = MaxPool<kernel_shape=[2,3], pads=[0,0,1,1], dilations=[2,1]>(x)"),
    case("max-pool-last-window", FIXED_IMAGE, "y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)", 22),
    case("average-pool", IMAGE, "y = AveragePool<kernel_shape=[3,2], pads=[1,0,0,1]>(x)"),
    case("average-pool-ceil", IMAGE, "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)", 19),
    case("global-pools", IMAGE, "a = GlobalAveragePool(x) b = GlobalMaxPool(x) c = Add(a, b) y = Flatten(c)"),
    case("batch-norm", IMAGE, "y = BatchNormalization<epsilon=0.01>(x, g, b, m, v)", 9, g=(2,), b=(2,), m=(2,), v=POSITIVE),
    case("batch-norm-shared", IMAGE, "y = BatchNormalization(x, g, b, v, v)", g=(2,), b=(2,), v=POSITIVE),
    case("instance-norm", IMAGE, "y = InstanceNormalization(x, g, b)", g=(2,), b=(2,)),
    case("group-norm", "float[N,4,H,W] x", "y = GroupNormalization<num_groups=2>(x, g, b)", 21, g=(4,), b=(4,)),
    case("layer-norm", FIXED_IMAGE, "y = LayerNormalization<axis=2>(x, g)", g=(7, 8)),
    case("layer-norm-spelled", TEXT, "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) r = Sqrt(e) q = Div(d, r) h = Mul(q, g) y = Add(h, b)", 11, two=2.0, eps=1e-3, g=(6,), b=(6,)),
    case("gelu-spelled", TEXT, "a = Div(x, root) b = Erf(a) c = Add(b, unit) d = Mul(x, c) y = Mul(d, half)", root=2**0.5, unit=1.0, half=0.5),
    case("activations", IMAGE, "a = PRelu(x, p) b = Selu(a) c = HardSwish(b) d = Clip(c, low) e = LeakyRelu<alpha=0.3>(d) y = Mish(e)", 18, p=(2, 1, 1), low=-0.2),
    case("old-attributes", IMAGE, "a = Clip<min=-0.5>(x) b = Pad<pads=[0,1,0,0,0,0,1,0], value=2.0>(a) c = Slice<starts=[1], ends=[1000], axes=[2]>(b) d = Unsqueeze<axes=[1]>(c) e = Dropout<ratio=0.1>(d) y = Softmax<axis=2>(e)", 9),
    case("old-reflection", IMAGE, 'a = Pad<mode="reflect", pads=[0,0,1,2,0,0,1,0], value=0.0>(x) y = Pad<mode="edge", pads=[0,1,0,0,0,0,0,2], value=0.0>(a)', 9),
    case("old-pad-double", "double[N,S] x", "y = Pad<pads=[0,1,2,0], value=0.5>(x)", 9),
    case("pad-by-a-value", TEXT, "h = Mul(x, w) m = ReduceMean<keepdims=0>(h) y = Pad(x, p, m)", p=[0, 1, 2, 0, 0, -1], w=(6,)),
    case("batch-norm-of-the-batch", IMAGE, "h = Mul(x, w) m = ReduceMean<axes=[0,2,3], keepdims=0>(h) y = BatchNormalization(h, g, b, m, v)", w=(2, 1, 1), g=(2,), b=(2,), v=POSITIVE),
    case("dynamically-quantized", TEXT, "q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z) f = Cast<to=1>(m) y = Mul(f, s)", w=np.uint8(abs(rand(6, 2)) * 100)),
    case("gemm", "float[N,3] x", "y = Gemm<alpha=2.0, beta=0.5>(x, w, b)", w=(3, 4), b=(1, 4)),
    case("dense", TEXT, "h = MatMul(x, w) y = Add(b, h)", w=(6, 4), b=(4,)),
    case("matmul-broadcast", "float[N,1,S,3] x, float[4,3,W] z", "y = MatMul(x, z)"),
    case("matmul-vector", "float[N,S,3] x, float[3] z", "y = MatMul(x, z)"),
    case("matmul-integers", "int64[N,3] x, int64[3,S] z", "y = MatMul(x, z)"),
    case("einsum", "float[N,S,2,3] x, float[N,W,2,3] z", 'y = Einsum<equation="...qhd,...khd->...hqk">(x, z)'),
    case("attention", "float[N,2,S,4] x, float[N,2,S,4] z", "y = Attention<is_causal=1>(x, z, z)", 23),
    case("heads", TEXT, SHAPE + "c = Concat<axis=0>(n, t, i2, i3) h = Reshape(x, c) p = Transpose<perm=[0,2,1,3]>(h) m = Mul(n, i2) d = Concat<axis=0>(m, rest, i3) y = Reshape(p, d)", **INDEX),
    case("unmerge", TEXT, SHAPE + "f = Flatten<axis=2>(x) h = MatMul(f, w) c = Concat<axis=0>(t, n, rest) y = Reshape(h, c)", w=(6, 4), **INDEX),
    case("positions", TEXT, SHAPE + "p = Slice(table, i0, t, i1) y = Add(x, p)", table=(1, 9, 6), **INDEX),
    case("range", TEXT, "s = Shape(x) t = Gather(s, one) e = Add(t, t) r = Range(one, e, two) y = Cast<to=1>(r)", two=2, **INDEX),
    case("expand", TEXT, SHAPE + "c = Concat<axis=0>(n, rest, rest) q = Equal(c, rest) k = Where(q, i1, c) e = Expand(token, k) y = Concat<axis=1>(e, x)", token=(1, 1, 6), **INDEX),
    case("filled", TEXT, SHAPE + "u = Add(t, i1) c = Concat<axis=0>(u, n) y = ConstantOfShape<value=int32[1] {7}>(c)", **INDEX),
    case("size-as-number", TEXT, SHAPE + "h = Div(t, i2) m = Sub(h, n) f = Cast<to=1>(m) y = Mul(x, f)", **INDEX),
    case("slices", IMAGE, "y = Slice(x, a, b, c, d)", a=[-2, 1], b=[-END, END], c=[2, 3], d=[-2, 2]),
    case("slice-beyond", IMAGE, "y = Slice(x, a, b, c)", a=[-9, 1], b=[END, 6], c=[2, 3]),
    case("slice-half", TEXT, SHAPE + "h = Div(t, i2) y = Slice(x, i0, h, i1)", **INDEX),
    case("last-step", TEXT, "y = Gather<axis=1>(x, last)", last=-1),
    case("split", TEXT, "y, z = Split<axis=-1>(x, parts)", outputs="y, z", parts=[2, 4]),
    case("tile", TEXT, "y = Tile(x, counts)", counts=[2, 3, 1]),
    case("pads", IMAGE, 'a = Pad<mode="reflect">(x, p) b = Pad<mode="edge">(a, q) y = Pad<mode="wrap">(b, q)', 19, p=[0, 0, 1, 2, 0, 0, 2, 0], q=[0, 1, 0, 1, 0, 0, 1, 0]),
    case("pad-negative", TEXT, "y = Pad(x, p)", p=[1, -1, 2, 0, 0, -3]),
    case("pad-to-a-length", TEXT, SHAPE + "m = Sub(four, t) p = Concat<axis=0>(i0, m, i1, i0, i0, rest) y = Pad(x, p)", four=[4], **INDEX),
    case("pad-integers", "int64[N,2,H,W] x", "y = Pad(x, p, v)", p=[0, 0, 1, 0, 0, 0, 0, 2], v=2**40 + 1),
    case("pixel-shuffle", "float[N,8,H,W] x", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    case("embedding", "int64[N,S] x", "y = Gather(w, x)", w=(3, 4)),
    case("gather-elements", "float[N,3,S] x, int32[N,2,S] z", "y = GatherElements<axis=1>(x, z)"),
    case("gather-nd", "float[N,3,3,2] x, int64[N,S,2] z", "y = GatherND<batch_dims=1>(x, z)"),
    case("scatter", "float[3,4] x, float[2,4] z", "y = ScatterND(x, i, z)", i=[[-1], [0]]),
    case("scatter-add", "float[3,4] x, int64[S,4] i, float[S,4] z", 'y = ScatterElements<reduction="add">(x, i, z)'),
    case("one-hot", "int64[N,S] x", "y = OneHot<axis=1>(x, depth, values)", depth=3, values=[0.5, 2.0]),
    case("top-k-ties", "float[N,40] x", "r = Round(x) y, z = TopK(r, k)", outputs="y, z", k=[25]),
    case("top-k-integers", "int64[40,N] x", "y, z = TopK<axis=0, largest=0>(x, k)", outputs="y, z", k=[30]),
    case("arg-max", "int32[N,S,3] x", "y = ArgMax<axis=1, keepdims=0, select_last_index=1>(x)"),
    case("rank-0", "float[N,S] x, float z", "m = ReduceMean<keepdims=0>(x) a = Mul(m, z) u = Unsqueeze(a, i0) b = Squeeze(u, i0) y = Sub(z, b)", **INDEX),
    case("reductions", IMAGE, "a = ReduceLogSumExp<axes=[2]>(x) b = ReduceL2<axes=[1,3], keepdims=0>(a) y = ReduceProd<axes=[0]>(b)"),
    case("seven-axes", "float[2,1,3,1,2,1,N] x, float[2,1,2,1,3,1] z", "a = Mul(x, z) b = Transpose<perm=[6,4,2,0,5,3,1]>(a) c = ReduceSum(b, odd) y = Slice(c, rest, start, i2, rest)", odd=[1, 3, 5], start=[-END], **INDEX),
    case("booleans", "bool[N,S] x, float[N,1] z", "g = Greater(z, z0) a = Xor(x, g) t = Transpose(a) c = Concat<axis=0>(t, t) y = Not(c) w = Where(a, z, z0)", outputs="y, w", z0=0.0),
    case("large-integers", "int64[N,S] x", "a = Mul(x, big) b = Add(a, one) c = Abs(b) d = Div(c, seven) e = Mod(b, seven) f = Max(d, e) y = ReduceSum(f, i1)", big=2**56 + 1, seven=-7, **INDEX),
    case("bytes", "uint8[N,S] x, uint8[N,S] z", "a = Add(x, z) b = Sub(z, a) c = Concat<axis=1>(a, b) t = Transpose(c) y = Cast<to=1>(t)"),
    case("doubles", "double[N,S] x", "a = Mul(x, tenth) b = Clip(a, low, tenth) c = Sigmoid(b) y = Softmax(c)", tenth=np.float64(0.1), low=np.float64(-0.03)),
    case("masked", "float[N,S] x", "m = Greater(x, z0) a = Where(m, x, low) b = Max(a, edge) y = Softmax(b)", z0=0.0, low=-np.inf, edge=-3e38),
    case("cumulative", "int64[N,S] x", "y = CumSum<exclusive=1, reverse=1>(x, one)", one=1),
    case("quantized", IMAGE, "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear<axis=0>(w, t) y = Conv(d, v)", s=0.02, z=np.uint8(128), w=np.int8(rand(3, 2, 1, 1) * 100), t=[0.1, 0.2, 0.3]),
    case("nearest", IMAGE, 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)', 13, s=[1.0, 1.0, 2.0, 3.0]),
    case("upsample", IMAGE, 'y = Upsample<mode="linear">(x, s)', 9, s=[1.0, 1.0, 2.0, 1.5]),
    case("resize-10", FIXED_IMAGE, "y = Resize(x, s)", 10, s=[1.0, 1.0, 0.6, 2.5]),
    case("nearest-like", "float[N,2,3,S] x, float[N,2,H,W] z", 's = Shape(z) y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , , s)'),
    case("bicubic", IMAGE, 'y = Resize<mode="cubic", coordinate_transformation_mode="pytorch_half_pixel">(x, , s)', s=[1.0, 1.0, 0.5, 1.5]),
    case("bilinear", IMAGE, 'y = Resize<mode="linear">(x, , s)', s=[1.0, 1.0, 2.0, 2.0]),
    case("bilinear-like", "float[N,2,3,4] x, float[N,2,H,W] z", 's = Shape(z) y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , s)'),
    case("grid-sample", "float[N,2,H,W] x, float[N,3,S,2] z", 'y = GridSample<padding_mode="reflection">(x, z)'),
    case("lstm", STEPS, 'y, h, c = LSTM<hidden_size=2, direction="bidirectional">(x, w, r, b)', outputs="y, h, c", w=(2, 8, 3), r=(2, 8, 2), b=(2, 16)),
    case("gru", STEPS, 'y = GRU<hidden_size=2, direction="reverse", linear_before_reset=1>(x, w, r, b)', 9, w=(1, 6, 3), r=(1, 6, 2), b=(1, 12)),
    case("rnn", STEPS, '"", y = RNN<hidden_size=2, activations=["Relu"]>(x, w, r)', w=(1, 2, 3), r=(1, 2, 2)),
    case("gru-reset-first", FIXED_STEPS, 'y, h = GRU<hidden_size=2, direction="bidirectional">(x, w, r, b, n)', outputs="y, h", w=(2, 6, 3), r=(2, 6, 2), b=(2, 12), n=np.int32([4, 2])),
    case("lstm-peepholes", FIXED_STEPS, "y = LSTM<hidden_size=2, clip=0.5>(x, w, r, b, , h, c, p)", w=(1, 8, 3), r=(1, 8, 2), b=(1, 16), h=(1, 2, 2), c=(1, 2, 2), p=(1, 6)),
    case("if", TEXT, "m = ReduceSum<keepdims=0>(x) c = Greater(m, z0) y = If(c) <then_branch = a () => (float[N,S,6] u) {u = Mul(x, w)}, else_branch = b () => (float[N,S,6] v) {v = Tanh(x)}>", z0=0.0, w=(6,)),
    case("if-on-a-shape", TEXT, "s = Shape<start=2>(x) c = Equal(s, i1) y = If(c) <then_branch = a () => (u) {u = ReduceMax<axes=[2], keepdims=0>(x)}, else_branch = b () => (v) {v = Tanh(x)}>", **INDEX),
    case("loop", "float[N,3] x", "y, z = Loop(turns, , x) <body = b (int64 i, bool c, float[N,3] h) => (bool d, float[N,3] g, float[N,3] r) {d = Identity(c) g = MatMul(h, w) r = Tanh(g)}>", outputs="y, z", turns=3, w=(3, 3)),
    case("scan", "float[N,3] x, float[N,4,3] z", "y, v = Scan(x, z) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], body = b (float[N,3] h, float[N,3] e) => (float[N,3] g, float[N,3] r) {g = Mul(h, e) r = Add(g, w)}>", outputs="y, v", w=(3,)),
    case("sequences", TEXT, "q = SplitToSequence<axis=2, keepdims=0>(x) a = SequenceAt(q, last) p = SequenceInsert(q, a, zero) y = ConcatFromSequence<axis=0, new_axis=1>(p)", last=-1, zero=0),
    case("scatter-dynamic", TEXT, "s = Shape(x) e = Expand(order, s) y = ScatterElements<axis=2>(x, e, x)", order=[2, -1, 0, 1, 4, 3]),
    case("reshape-after-slice", TEXT, SHAPE + "a = Slice(x, i0, cut, i1) u = Sub(t, i2) c = Concat<axis=0>(n, u, rest, i2) y = Reshape(a, c)", cut=[-2], **INDEX),
    case("determinant", "float[N,3,3] x, float[2,2] z", "y = Det(x) v = Det(z)", 11, outputs="y, v"),
    case("cumulative-product", TEXT, "a = CumProd(x, two) y = CumProd<exclusive=1, reverse=1>(a, two)", 26, two=2),
    case("pool-positions", FIXED_IMAGE, "r = Round(x) y, z = MaxPool<kernel_shape=[3,2], strides=[2,1], pads=[1,0,1,1], ceil_mode=1>(r)", 12, outputs="y, z"),
    case("unpool", IMAGE, "h = Mul(x, w) p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(h) s = Shape(x) y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i, s)", w=(2, 1, 1)),
    case("fold", "float[N,8,12] x", "h = Mul(x, w) y = Col2Im<pads=[1,0,0,0], strides=[1,2], dilations=[2,1]>(h, image, block)", 18, w=(12,), image=[5, 6], block=[2, 2]),
    case("deformable", IMAGE, "c = Conv<pads=[1,0,0,1]>(x, v) o = Add(c, shift) y = DeformConv<pads=[1,0,0,1], offset_group=2>(x, w, o, b)", 19, shift=-0.5, v=rand(16, 2, 2, 2) / 20, w=(4, 2, 2, 2), b=(4,)),
    case("fourier", "float[N,5,S,1] x", "h = Mul(x, w) a = DFT(h, length) y = DFT<inverse=1>(a)", w=(5, 1, 1), length=6),
    case("spectrogram", "float[N,W,1] x", "y = STFT(x, hop, w)", hop=2, w=(4,)),
    case("conv-integer", "uint8[N,2,H,W] x", "y = ConvInteger<pads=[1,0,1,1]>(x, w, z)", w=np.uint8(abs(rand(3, 2, 2, 2)) * 250), z=np.uint8(100)),
    case("quantized-layers", "uint8[N,2,H,W] x", "c = QLinearConv(x, s, z, w, t, wz, u, z, b) r = Transpose<perm=[0,2,3,1]>(c) y = QLinearMatMul(r, u, z, v, s, z, u, z)", s=0.011, t=[0.013, 0.017, 0.007], u=0.023, z=np.uint8(120), w=np.uint8(abs(rand(3, 2, 2, 2)) * 250), wz=np.uint8([125] * 3), b=np.int32([900, -40, 0]), v=np.uint8(abs(rand(3, 2)) * 250)),
    case("lstm-lengths", "float[S,N,3] x, int32[N] z", 'a = Abs(z) y, h = LSTM<hidden_size=2, direction="bidirectional">(x, w, r, b, a)', outputs="y, h", w=(2, 8, 3), r=(2, 8, 2), b=(2, 16)),
    case("early-operators", IMAGE, "a = ImageScaler<scale=2.0, bias=[1.0,3.0]>(x) b = Crop<border=[1,2,0,1]>(a) c = Crop<border=[1,0,0,0], scale=[3,2]>(b) d = Affine<alpha=2.0, beta=1.0>(c) y = Scale<scale=0.5>(d)", 7),
    case("fused-activations", TEXT, "a = com.microsoft.BiasGelu(x, b) c = com.microsoft.FastGelu(a, b) d = com.microsoft.QuickGelu(c) e = com.microsoft.Gelu(d) y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(e, x)", b=(6,)),
    case("fused-norms", TEXT, 'r = SimplifiedLayerNormalization(x, g) a, "", "", t = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, r, g, b, c) y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.01>(a, t, g)', g=(6,), b=(6,), c=(6,)),
    case("fused-encoder", "int32[N,S] x, int32[N,S] z", "i = Abs(x) j = Abs(z) m = Min(j, all) e, n = com.microsoft.EmbedLayerNormalization(i, m, t, p, k, g, b, m) a = com.microsoft.Attention<num_heads=2>(e, w, c, n) f = Min(i, all) y = com.microsoft.Attention<num_heads=2, scale=0.3, qkv_hidden_sizes=[2,2,8]>(a, w, c, f)", all=np.int32(1), t=(4, 4), p=(9, 4), k=(2, 4), g=(4,), b=(4,), w=(4, 12), c=(12,)),
    case("before-and-after", FIXED_IMAGE, "y = Conv(x, w) z = Sigmoid(y) h = MatMul(z, v) g = Tanh(h) t = Transpose(h)", outputs="y, z, g, t", w=(2, 2, 1, 1), v=(8, 3)),
    case("shortcuts", IMAGE, "a = Conv(x, w) b = Add(a, x) c = Conv(b, w) r = Relu(c) d = Conv(r, w) e = Add(d, c) y = Add(e, d)", w=(2, 2, 1, 1)),
    case("expand-a-slice", TEXT, SHAPE + "p = Slice(table, i0, t, i1) c = Concat<axis=0>(n, t, i1) y = Expand(p, c)", table=(1, 9, 6), **INDEX),
    case("function", TEXT, "h = own.Leak(x) y = own.Leak<slope=0.5>(h)", functions='<domain: "own", opset_import: ["": 17]> Leak <slope: float = 0.25> (a) => (b) {b = LeakyRelu<alpha: float = @slope>(a)}'),
]

# Models that run and export, though MXNet has no operators for them.
OPAQUE = [
    case("bits", "uint8[N,3] x", 'h = BitShift<direction="RIGHT">(x, k) y = Transpose(h)', 11, k=np.uint8(2)),
    case("newer-opset", TEXT, "h = BitCast<to=6>(x) y = Abs(h)", 26),
    case("extension", "float[N,3,3] x", "h = com.microsoft.Inverse(x) y = Flatten(h)"),
    case("sizes-from-values", "int64[N,S] x", 'u, "", "", c = Unique(x) m = Mul(u, c) s = Shape(m) e = Expand(one, s) y = Concat<axis=0>(m, e)', one=1),
    case("nonzero", "int64[N,S] x", "p = NonZero(x) t = Transpose(p) y = GatherND(x, t)"),
    case("slice-by-values", "float[N,9] x, int64[1] z", "y = Slice(x, z, end, i1)", end=[END], i1=[1]),
    case("while", "float[N,3] x", "a = Abs(x) y = Loop(, go, a) <body = b (int64 i, bool c, float[N,3] h) => (bool d, float[N,3] g) {g = Add(h, a) m = ReduceMax<keepdims=0>(g) d = Less(m, limit)}>", go=np.bool_(True), limit=5.0),
    case("through-text", "int64[N,S] x", 'y = Cast<to=1>(j) t = Cast<to=8>(x) e = Constant<value_string=".5">() j = StringConcat(t, e)', 20),
    case("bfloat16", TEXT, "b = Cast<to=16>(x) y = Cast<to=1>(b)"),
    case("old-opset", "float[N,2,4,4] x", "y, z = MaxPool<kernel_shape=[2,2], storage_order=1>(x)", 8, outputs="y, z"),
]
# fmt: on


def classifier():
    body = """
        ["conv"] c = Conv(x, w, b)
        ["norm"] n = BatchNormalization(c, gamma, beta, mean, var)
        ["relu"] r = Relu(n)
        ["pool"] p = GlobalAveragePool(r)
        ["flat"] f = Flatten(p)
        ["dense"] y = Gemm<transB=1>(f, v, d)
    """
    norm = {"gamma": (2,), "beta": (2,), "mean": (2,), "var": POSITIVE}
    return build(IMAGE, body, w=(2, 2, 3, 3), b=(2,), **norm, v=(3, 2), d=(3,))


def write(folder):
    folder.mkdir(exist_ok=True)
    for each in CASES:
        model = each.model()
        save(model, folder / f"{each.name}.onnx")
        for number, sizes in enumerate(SIZES):
            arrays = feeds(model, sizes)
            results = {f"out:{i}": x for i, x in enumerate(oracle(model, arrays))}
            inputs = {f"in:{name}": x for name, x in arrays.items()}
            np.savez(folder / f"{each.name}.{number}.npz", **inputs, **results)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
