import torch

from act.ops import match_one_to_one


def test_match_one_to_one_falls_back_to_the_second_best_column():
    affinity = torch.tensor([[0.9, 0.8], [0.85, 0.6], [0.0, 0.0]])
    assert match_one_to_one(affinity).nonzero().tolist() == [[0, 0], [1, 1]]


def test_match_one_to_one_accepts_empty_inputs(device):
    assert match_one_to_one(torch.zeros(1, 0, device=device)).shape == (1, 0)
