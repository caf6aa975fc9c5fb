import pytest

from gluonnx.backends import provider, session


@pytest.fixture
def opened(monkeypatch):
    """The number of inputs of each onnxruntime session that is created."""
    counts, original = [], session.open_session

    def counting(*args):
        result = original(*args)
        counts.append(len(result.get_inputs()))
        return result

    monkeypatch.setattr(provider, "open_session", counting)
    monkeypatch.delenv("GLUONNX_EXECUTOR", raising=False)
    return counts
