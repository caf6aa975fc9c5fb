"""Each layer of the package imports only from itself and from those below it."""

import ast

import pytest

from tests.support import ROOT

# Modules that are not listed belong to MXNet's public surface, the last layer but one.
LAYERS = [
    {"base", "exiting", "ir", "left_out", "upward"},
    {"primitives"},
    {"ops"},
    {"transforms"},
    {"converters"},
    {"backends"},
    {"execution"},
    {
        "attribute",
        "autograd",
        "context",
        "executor",
        "frontend",
        "name",
        "ndarray",
        "numpy",
        "symbol",
        "util",
    },
    None,
    {"__main__", "cli", "compat", "models"},
]
SOURCES = [
    path
    for folder in ("gluonnx", "converters", "models")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if path.relative_to(ROOT).parts[:2] not in (("gluonnx", "converters"), ("gluonnx", "models"))
]


def layer(module):
    top = module.removeprefix("gluonnx.").partition(".")[0]
    return next((i for i, names in enumerate(LAYERS) if names and top in names), LAYERS.index(None))


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def upward_imports(module, source):
    own = (name for name in imports(source) if name.startswith("gluonnx."))
    return [name for name in own if layer(name) > layer(module)]


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT)))
def test_module_imports_no_higher_layer(path):
    module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    assert upward_imports(module, path.read_text(encoding="utf-8")) == []


def test_an_upward_import_is_noticed():
    source = "def f():\n    from gluonnx import gluon"
    assert upward_imports("gluonnx.ops.dense", source) == ["gluonnx.gluon"]
