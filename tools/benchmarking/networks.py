"""The Gluon networks that are timed. Each builder takes `mx`, which is gluonnx or MXNet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

MOMENTUM = 0.9
WIDTH, HEADS, LAYERS = 256, 4, 4  # of the transformer
VOCABULARY = 100_000


class Network(NamedTuple):
    build: Callable[[Any], Any]
    shape: tuple[int, ...]  # of the input
    optimizer: str = "sgd"
    learning_rate: float = 0.01
    vocabulary: int = 0  # if the input is indices


def _zoo(name: str, **options: Any) -> Callable[[Any], Any]:
    return lambda mx: mx.gluon.model_zoo.vision.get_model(name, **options)


def _chain(mx: Any, *layers: Any) -> Any:
    net = mx.gluon.nn.HybridSequential()
    net.add(*layers)
    return net


def _tiny(mx: Any) -> Any:
    return mx.gluon.nn.Dense(4)


def _mlp(mx: Any) -> Any:
    nn = mx.gluon.nn
    return _chain(mx, nn.Dense(256, "relu"), nn.Dense(128, "relu"), nn.Dense(10))


def _lenet(mx: Any) -> Any:
    nn = mx.gluon.nn
    first = nn.Conv2D(20, 5, activation="relu"), nn.MaxPool2D()
    second = nn.Conv2D(50, 5, activation="relu"), nn.MaxPool2D()
    return _chain(mx, *first, *second, nn.Dense(500, "relu"), nn.Dense(10))


def _lstm(mx: Any) -> Any:
    return mx.gluon.rnn.LSTM(200, num_layers=2, input_size=200)


def _gru(mx: Any) -> Any:
    return mx.gluon.rnn.GRU(256, num_layers=2, input_size=128)


def _embedding(mx: Any) -> Any:
    return _chain(mx, mx.gluon.nn.Embedding(VOCABULARY, 64), mx.gluon.nn.Dense(10))


def _transformer(mx: Any) -> Any:
    nn = mx.gluon.nn

    class Encoder(mx.gluon.HybridBlock):
        def __init__(self) -> None:
            super().__init__()
            self.project, self.merge, self.expand, self.contract = (
                nn.Dense(units * WIDTH, flatten=False) for units in (3, 1, 4, 1)
            )
            self.first_norm, self.second_norm = nn.LayerNorm(), nn.LayerNorm()

        def hybrid_forward(self, F: Any, x: Any) -> Any:
            query, key, value = (
                each.reshape((0, 0, HEADS, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))
                for each in F.split(self.project(x), 3, axis=2)
            )
            scores = F.batch_dot(query, key, transpose_b=True) * (WIDTH / HEADS) ** -0.5
            heads = F.batch_dot(F.softmax(scores), value).reshape((-4, -1, HEADS, 0, 0))
            x = self.first_norm(x + self.merge(heads.transpose((0, 2, 1, 3)).reshape((0, 0, -3))))
            return self.second_norm(x + self.contract(F.LeakyReLU(self.expand(x), act_type="gelu")))

    return _chain(mx, *(Encoder() for _ in range(LAYERS)))


INFERENCE = {
    "resnet18": Network(_zoo("resnet18_v1"), (1, 3, 224, 224)),
    "resnet18_batch": Network(_zoo("resnet18_v1"), (16, 3, 112, 112)),
    "resnet50_v2": Network(_zoo("resnet50_v2"), (1, 3, 224, 224)),
    "mobilenet_v2": Network(_zoo("mobilenetv2_1.0"), (1, 3, 224, 224)),
    "squeezenet": Network(_zoo("squeezenet1.1"), (4, 3, 224, 224)),
    "vgg11": Network(_zoo("vgg11"), (1, 3, 224, 224)),
    "transformer": Network(_transformer, (4, 128, WIDTH)),
    "lstm": Network(_lstm, (35, 8, 200)),
    "gru": Network(_gru, (50, 16, 128)),
    "mlp": Network(_mlp, (1, 784)),
    "tiny": Network(_tiny, (1, 4)),
}
# The deep ones learn slowly, or rounding would soon part the engines' losses.
TRAINING = {
    "mlp": Network(_mlp, (128, 784)),
    "lenet": Network(_lenet, (64, 1, 28, 28)),
    "resnet18": Network(
        _zoo("resnet18_v1", classes=10, thumbnail=True), (16, 3, 32, 32), learning_rate=1e-4
    ),
    "resnet18_strided": Network(
        _zoo("resnet18_v1", classes=10), (16, 3, 32, 32), learning_rate=1e-4
    ),
    "resnet50": Network(_zoo("resnet50_v1", classes=10), (4, 3, 128, 128), learning_rate=2e-7),
    "mobilenet": Network(_zoo("mobilenet1.0", classes=10), (8, 3, 128, 128), learning_rate=3e-6),
    "transformer": Network(_transformer, (8, 64, WIDTH)),
    "lstm": Network(_lstm, (35, 16, 200)),
    "gru": Network(_gru, (50, 32, 128)),
    "embedding": Network(_embedding, (256, 20), "adam", 0.001, VOCABULARY),
}


def data_for(network: Network) -> np.ndarray:
    random = np.random.RandomState(0)
    if network.vocabulary:
        return random.randint(network.vocabulary, size=network.shape).astype(np.float32)
    return random.uniform(-1, 1, network.shape).astype(np.float32)


def images_of_many_sizes(network: Network) -> list[np.ndarray]:
    shapes = [(1, 3, 96 + 12 * i, 96 + 12 * (i * 5 % 12)) for i in range(12)]
    return [data_for(network._replace(shape=shape)) for shape in shapes]


def labels_for(output_shape: tuple[int, ...]) -> np.ndarray:
    return np.random.RandomState(1).randint(output_shape[-1], size=output_shape[:-1])


def optimizer_settings(network: Network) -> dict[str, float]:
    momentum = {"momentum": MOMENTUM} if network.optimizer == "sgd" else {}
    return {"learning_rate": network.learning_rate, **momentum}


def _values(name: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """Weights that keep activations near 1, and BatchNorm vectors that are not trivial."""
    values = random.random(shape, np.float32)
    values -= 0.5
    values *= np.sqrt(12 / np.prod(shape[1:])) if len(shape) > 1 else 0.2
    return values + 1 if name.endswith(("gamma", "running_var")) else values


def prepared(mx: Any, network: Network, hybridize: bool = True) -> tuple[Any, Any]:
    """The block, which has the same weights in every framework and has not run, and its input."""
    net, x = network.build(mx), mx.nd.array(data_for(network))
    net.initialize(mx.init.Zero())
    if hasattr(net, "begin_state"):  # MXNet cannot infer its shapes without running it
        net(x)
    else:
        net.infer_shape(x)
    random = np.random.default_rng(0)
    for name, parameter in net.collect_params().items():
        parameter.set_data(mx.nd.array(_values(name, parameter.shape, random)))
        parameter._finish_deferred_init()
    if hybridize:
        net.hybridize(static_alloc=True, static_shape=True)
    mx.nd.waitall()
    return net, x
