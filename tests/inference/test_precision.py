"""Quantisation of a hand-made graph."""

import numpy as np
import onnx
import onnx.parser
from numpy.testing import assert_allclose

from act.inference.backends.onnx_runtime import create_session
from act.inference.precision import quantise_to_int8

GRAPH = """
<ir_version: 10, opset_import: ["": 18]>
shared_bias (float[1, 1, 4, 4] image) => (float[1, 1, 4, 4] output)
<float[1, 1, 1, 1] half = {0.5}, float[1, 1, 1, 1] triple = {3}, float[1] bias = {1}>
{
    first = Conv(image, half, bias)
    bias0 = Relu(first)
    second = Conv(bias0, triple, bias)
    bias1 = Relu(second)
    output = Identity(bias1)
}
"""


def test_copies_of_shared_bias_do_not_collide_with_other_names():
    inputs = dict(image=np.linspace(0, 4, 16, dtype=np.float32).reshape(1, 1, 4, 4))
    quantised = quantise_to_int8(onnx.parser.parse_model(GRAPH), [inputs])
    (output,) = create_session(quantised.SerializeToString()).run(None, inputs)
    assert_allclose(output, 3 * (inputs["image"] / 2 + 1) + 1, atol=0.1)
