"""The public interface is what the `__all__` lists name, from `gluonnx.__all__` down."""

import inspect

import pytest

import gluonnx as mx


def public_modules():
    found, pending = {}, [mx]
    while pending:
        module = pending.pop()
        if module.__name__.startswith("gluonnx") and module.__name__ not in found:
            found[module.__name__] = module
            members = (getattr(module, name, None) for name in getattr(module, "__all__", ()))
            pending += filter(inspect.ismodule, members)
    return found


MODULES = public_modules()


@pytest.mark.parametrize("name", sorted(MODULES))
def test_a_public_module_lists_public_names_that_exist(name):
    module = MODULES[name]
    assert len(set(module.__all__)) == len(module.__all__)
    assert [x for x in module.__all__ if x.startswith("_") and x != "__version__"] == []
    assert [x for x in module.__all__ if not hasattr(module, x)] == []


def test_no_internal_layer_is_public():
    internal = {
        "converters",
        "backends",
        "execution",
        "frontend",
        "ir",
        "ops",
        "pixels",
        "primitives",
        "transforms",
    }
    assert "gluonnx.gluon.nn" in MODULES
    assert [name for name in MODULES if internal & set(name.split(".")[1:2])] == []
