"""ResNet-18 as an ONNX graph, which ONNX Runtime runs with all its optimisations."""

from collections.abc import Callable
from typing import Any

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from . import resnet
from .cases import Case
from .machine import core_count
from .with_numpy import load


def prepare(case: Case) -> Callable[[], Any]:
    weights, images = load(case)
    layers = _Graph(resnet.folded(weights))
    logits = resnet.forward(layers, "images")
    graph = helper.make_graph(
        layers.nodes,
        case.name,
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, images.shape)],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(tensor, name) for name, tensor in layers.p.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"images": images})[0]


class _Graph:
    """Each layer adds nodes, and gives the name of its output."""

    def __init__(self, p: dict[str, Any]) -> None:
        self.p = p
        self.nodes: list[Any] = []

    def convolve(self, x: str, name: str, stride: int) -> str:
        pads = [self.p[f"{name}.weight"].shape[-1] // 2] * 4
        return self._node("Conv", x, f"{name}.weight", f"{name}.bias", strides=[stride] * 2, pads=pads)

    def relu(self, x: str) -> str:
        return self._node("Relu", x)

    def add(self, x: str, shortcut: str) -> str:
        return self._node("Add", x, shortcut)

    def pool(self, x: str) -> str:
        return self._node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def classify(self, x: str) -> str:
        features = self._node("Flatten", self._node("GlobalAveragePool", x))
        return self._node("Gemm", features, "fc.weight", "fc.bias", transB=1)

    def _node(self, operator: str, *operands: str, **attributes: Any) -> str:
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, operands, [output], **attributes))
        return output
