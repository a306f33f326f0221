"""Converting a traced ONNX graph to the opset that is deployed."""

from contextlib import suppress
from typing import Any

import numpy as np

from act.errors import import_extra

TRACED_OPSET = 18  # the oldest that torch's exporter implements
_DEPLOYED_OPSET = 17  # the newest that TensorRT 8.5, of JetPack 5, reads


def _replace_splits(graph: Any) -> None:
    """Replace the static `Split` nodes of an `ir.Graph`, which ONNX cannot convert, by `Slice`."""
    ir = import_extra("onnx_ir", "onnx")
    for node in [node for node in graph if node.op_type == "Split"]:
        axis = node.attributes.get_int("axis", 0)
        if not all(value.shape and value.shape.is_static(axis) for value in node.outputs):
            continue
        nodes, outputs, start = [], [], 0
        for value in node.outputs:
            end = start + value.shape[axis]
            constants = [
                ir.node("Constant", [], dict(value=ir.tensor(np.array([number], np.int64))))
                for number in (start, end, axis)
            ]
            inputs = [node.inputs[0], *(constant.outputs[0] for constant in constants)]
            nodes += [*constants, ir.node("Slice", inputs)]
            outputs.append(nodes[-1].outputs[0])
            start = end
        ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, node.outputs, outputs)


def convert_opset(model: Any) -> Any:
    """Return an `ir.Model` as a `ModelProto` in opset 17, if that has all of its operators.

    torch's own conversion hides the initializers, and so fails on the axes of a reduction.
    """
    _replace_splits(model.graph)
    import_extra("onnx_ir.passes.common", "onnx").NameFixPass()(model)
    model_proto = import_extra("onnx_ir", "onnx").to_proto(model)
    with suppress(RuntimeError):
        converter = import_extra("onnx.version_converter", "onnx")
        model_proto = converter.convert_version(model_proto, _DEPLOYED_OPSET)
    import_extra("onnxscript.optimizer", "onnx").remove_unused_nodes(model_proto)
    return model_proto
