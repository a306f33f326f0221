import sys

import pytest
import torch
from torch.testing import assert_close

from act.ops import attention


@pytest.mark.parametrize("max_scores", [1, 200, 10**6])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.04)])
def test_attention_and_its_gradients_equal_the_formula(
    monkeypatch, max_scores, dtype, tolerance, device
):
    monkeypatch.setattr(sys.modules["act.ops.attention"], "_MAX_SCORES_PER_SLICE", max_scores)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_tile": False})
    inputs = [
        torch.randn(2, 3, length, 32, device=device).to(dtype).requires_grad_()
        for length in (25, 19, 19)
    ]
    query, key, value = (tensor.double() for tensor in inputs)
    expected = (query @ key.mT / 32**0.5).softmax(-1) @ value
    actual = attention(*inputs)
    assert_close(actual.double(), expected, atol=tolerance, rtol=tolerance)

    weights = torch.randn_like(expected)
    actual_gradients = torch.autograd.grad((actual * weights).sum(), inputs)
    expected_gradients = torch.autograd.grad((expected * weights).sum(), inputs)
    assert_close(actual_gradients, expected_gradients, atol=tolerance, rtol=tolerance)
