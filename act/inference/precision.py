"""Converting the convolutional networks of an ONNX graph to int8 or float16.

Normalisation, the heads' output layers, box decoding and sampling grids stay float32, as do the
fallback branches, which are subgraphs.
"""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from act.errors import import_extra

_FEATURE_OPERATORS = (
    *("Conv", "Add", "Mul", "Concat", "Resize", "MaxPool", "AveragePool"),
    *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish"),
)


def _find_feature_nodes(graph: Any) -> list[Any]:
    """Return the nodes of an `ir.Graph` that compute maps for a later convolution or ReLU."""
    candidates: dict[Any, None] = {}  # an ordered set
    for node in graph:
        follows_candidates = all(
            value is None or value.is_initializer() or value.producer() in candidates
            for value in node.inputs
        ) and any(value and value.producer() in candidates for value in node.inputs)
        if node.op_type == "Conv" or (node.op_type in _FEATURE_OPERATORS and follows_candidates):
            candidates[node] = None
    nodes: list[Any] = []
    for node in reversed(candidates):
        if node.op_type == "Relu" or any(
            successor in nodes or (successor in candidates and successor.op_type == "Conv")
            for successor in node.successors()
        ):
            nodes.append(node)
    return nodes[::-1]


def _insert_node(
    graph: Any, value: Any, uses: Iterable[Any], op_type: str, **attributes: Any
) -> Any:
    """Pass `value` through a new node on its way to `uses`, and return that node's output."""
    ir = import_extra("onnx_ir", "onnx")
    uses = list(uses)
    node = ir.node(op_type, [value], attributes)
    graph.append(node)
    for consumer, index in uses:
        consumer.replace_input_with(index, node.outputs[0])
    return node.outputs[0]


def _to_sorted_proto(model: Any) -> Any:
    """Return the `ModelProto` of an `ir.Model`, with unique names and in topological order."""
    passes = import_extra("onnx_ir.passes.common", "onnx")
    model.graph.sort()
    passes.NameFixPass()(model)
    return import_extra("onnx_ir", "onnx").to_proto(model)


def convert_to_float16(model_proto: Any) -> Any:
    """Return a `ModelProto` whose feature maps, and the weights that compute them, are float16.

    ONNX Runtime's converter would also round the values that pass between two float32 nodes.
    """
    ir = import_extra("onnx_ir", "onnx")
    model = ir.from_proto(model_proto)
    graph, float16, float32 = model.graph, ir.DataType.FLOAT16, ir.DataType.FLOAT
    nodes = _find_feature_nodes(graph)
    for value in dict.fromkeys(value for node in nodes for value in (*node.inputs, *node.outputs)):
        if value is None:
            continue
        # Resize takes its scales as float32.
        inner_uses = [
            use
            for use in value.uses()
            if use.node in nodes and (use.node.op_type != "Resize" or use.idx == 0)
        ]
        outer_uses = [use for use in value.uses() if use not in inner_uses]
        if value.producer() in nodes:
            value.dtype = float16
            if outer_uses:
                _insert_node(graph, value, outer_uses, "Cast", to=float32)
        elif value.is_initializer() and not outer_uses:
            value.const_value = ir.tensor(value.const_value.numpy().astype(np.float16))
            value.dtype = float16
        elif inner_uses:
            _insert_node(graph, value, inner_uses, "Cast", to=float16)
    return _to_sorted_proto(model)


def quantise_to_int8(model_proto: Any, inputs: Iterable[dict[str, np.ndarray]]) -> Any:
    """Return a `ModelProto` in QDQ form, whose activation ranges are those of the `inputs`."""
    ir = import_extra("onnx_ir", "onnx")
    quantization = import_extra("onnxruntime.quantization", "onnx")
    model = ir.from_proto(model_proto)
    graph = model.graph
    nodes = _find_feature_nodes(graph)
    for value in (value for node in nodes for value in node.outputs):
        # The quantiser does not redirect the uses in subgraphs to the dequantised value.
        if subgraph_uses := [use for use in value.uses() if use.node.graph is not graph]:
            _insert_node(graph, value, subgraph_uses, "Identity")
    # The quantiser names its copy of a shared bias by appending digits, so a copy of "sub_6" would
    # collide with the output "sub_60".
    for value in list(graph.initializers.values()):
        if not value.is_graph_input():
            value.name = f"{value.name}_constant"
    inputs = iter(inputs)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "int8.onnx")
        quantization.quantize_static(
            _to_sorted_proto(model),
            path,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            nodes_to_quantize=[node.name for node in nodes],
            op_types_to_quantize=list({node.op_type for node in nodes}),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # without VNNI, x86 saturates on weights of over 7 bits
        )
        return _to_sorted_proto(ir.load(path))
