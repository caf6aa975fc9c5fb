"""Matrix products."""

from __future__ import annotations

from collections import Counter

from gluonnx import primitives as prim
from gluonnx.converters.onnx_import.table import rule
from gluonnx.converters.raising.layers import converted, layer, named_after
from gluonnx.ir.dims import product
from gluonnx.ir.types import FLOAT16, FLOAT32
from gluonnx.primitives import Tensor


@rule("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    out = prim.matmul(
        prim.unsqueeze(a, 0) if a.ndim == 1 else a, prim.unsqueeze(b, 1) if b.ndim == 1 else b
    )
    return prim.squeeze(out, *[axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


@rule("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    c = None if beta == 0 else c if c is None or beta == 1 else named_after(c * beta, c)
    columns = b.shape[0 if transB else 1]
    fused = c is not None and alpha == 1 and c.shape in ((columns,), (1, columns))
    bias = [named_after(prim.reshape(c, (columns,)), c)] if c is not None and fused else []
    if alpha != 1 and a.dtype == FLOAT16:  # the product alone may be too large
        wide = [converted(x, FLOAT32) for x in (a, b, c) if x is not None]
        return prim.cast(gemm(*wide, alpha=alpha, transA=transA, transB=transB), FLOAT16)
    out = prim.gemm(a, b, *bias, transA=int(bool(transA)), transB=int(bool(transB)))
    out = out if alpha == 1 else out * alpha
    return out if c is None or fused else out + c


@rule("Det", native=True)
def determinant(x: Tensor) -> Tensor:
    return prim.reshape(layer("_linalg_det", x), x.shape[:-2])


Term = tuple[Tensor, list[str]]  # a tensor and the labels of its axes


@rule("Einsum", native=True, widen=True)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    spelled = left.split(",")
    ranks = [
        x.ndim - len(text.replace("...", "")) for x, text in zip(operands, spelled, strict=True)
    ]
    if not arrow:
        letters = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(letter for letter, n in letters.items() if n == 1))
    wanted = _labels(right, max(ranks))
    terms = [_diagonals(x, _labels(text, n)) for x, text, n in zip(operands, spelled, ranks)]
    while len(terms) > 1:
        first, second, *rest = terms
        terms = [_contract(first, second, {*wanted, *(a for _, x in rest for a in x)}), *rest]
    out, labels = _summed(terms[0], set(wanted))
    return prim.transpose(out, [labels.index(label) for label in wanted])


def _labels(text: str, unnamed: int) -> list[str]:
    """The axes that an ellipsis stands for are numbered from the right, as they broadcast."""
    before, dots, after = text.partition("...")
    return [*before, *(map(str, range(unnamed, 0, -1)) if dots else ()), *after]


def _diagonals(x: Tensor, labels: list[str]) -> Term:
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others, size = [axis for axis in range(x.ndim) if axis not in pair], x.shape[pair[0]]
        x = prim.transpose(x, [*others, *pair])
        x = prim.reshape(x, (*x.shape[:-2], size * size))
        x = prim.gather(x, prim.arange(size) * (size + 1), axis=x.ndim - 1)
        labels = [*(labels[axis] for axis in others), repeated[0]]
    return x, labels


def _summed(term: Term, kept: set[str]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return prim.reduce_sum(x, axes), [label for label in labels if label in kept]


def _contract(first: Term, second: Term, kept: set[str]) -> Term:
    (a, left), (b, right) = _summed(first, {*kept, *second[1]}), _summed(second, {*kept, *first[1]})
    batch = [label for label in left if label in right and label in kept]
    inner = [label for label in left if label not in kept]
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]

    def matrices(x: Tensor, labels: list[str], *groups: list[str]) -> Tensor:
        size = dict(zip(labels, x.shape))
        ordered = prim.transpose(x, [labels.index(y) for group in (batch, *groups) for y in group])
        merged = (product(size[label] for label in group) for group in groups)
        return prim.reshape(ordered, (*ordered.shape[: len(batch)], *merged))

    out = prim.matmul(matrices(a, left, rows, inner), matrices(b, right, inner, columns))
    own = [a.shape[left.index(x)] for x in rows] + [b.shape[right.index(x)] for x in columns]
    return prim.reshape(out, (*out.shape[:-2], *own)), [*batch, *rows, *columns]
