"""These tests use tiny random models of the classes that users run, so nothing is downloaded."""

import logging

import numpy as np
import pytest
import torch
import transformers

from act.errors import InputError
from act.priors import vlm
from act.priors.vlm import PROMPTS, VlmPriorEstimator, _resize_for_model, split_quadrants
from tests.helpers.tiny_qwen import CHAT_TEMPLATE, write_qwen

IMAGES = np.random.default_rng(0).integers(256, size=(2, 48, 64, 3), dtype=np.uint8)
QUERIES = [(IMAGES[0], "night"), (IMAGES[1], "occupancy"), (IMAGES[1], "night")]


@pytest.fixture(scope="module", params=["Qwen2_5_VL", "Qwen3VL"])
def estimator(request, tmp_path_factory):
    """An estimator in float32, whose probabilities can be compared closely."""
    model_directory = write_qwen(tmp_path_factory.mktemp("vlm"), request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vlm, "should_use_bfloat16", lambda *_: False)
        return VlmPriorEstimator(model_directory, torch.device("cpu"))


def test_score_prompts_does_not_depend_on_the_batch(estimator):
    batch_scores = estimator.score_prompts(QUERIES)
    single_scores = [estimator.score_prompts([query])[0] for query in QUERIES]
    assert batch_scores == pytest.approx(single_scores, abs=2e-4)
    assert len(set(batch_scores)) == 3


def test_score_prompts_returns_the_probability_of_yes_against_no(estimator):
    inputs = estimator.processor(
        images=[_resize_for_model(IMAGES[0])],
        text=[estimator._format_prompt(PROMPTS["night"])],
        return_tensors="pt",
    )
    probabilities = estimator.model(**inputs).logits[0, -1].softmax(0)
    tokenizer = estimator.processor.tokenizer
    yes, no = (
        probabilities[tokenizer.convert_tokens_to_ids([word, word.title()])].sum().item()
        for word in ("yes", "no")
    )
    assert estimator.score_prompts(QUERIES)[0] == pytest.approx(yes / (yes + no), abs=2e-4)


def test_score_prompts_disables_reasoning(estimator, monkeypatch):
    expected = estimator.score_prompts(QUERIES)
    template = CHAT_TEMPLATE + "{% if enable_thinking is not false %} think{% endif %}"
    monkeypatch.setattr(estimator.processor, "chat_template", template)
    assert estimator.score_prompts(QUERIES) == expected


def test_score_prompts_rejects_a_model_that_always_reasons(estimator, monkeypatch):
    monkeypatch.setattr(estimator.processor, "chat_template", f"{CHAT_TEMPLATE} think")
    with pytest.raises(InputError, match="always reasons first"):
        estimator.score_prompts(QUERIES)


def test_estimator_restores_the_output_settings_of_transformers(estimator, caplog):
    with caplog.at_level(logging.INFO, "transformers"):
        VlmPriorEstimator(estimator.name, torch.device("cpu")).score_prompts(QUERIES[:1])
        assert transformers.logging.get_verbosity() == logging.INFO
        assert transformers.logging.is_progress_bar_enabled()


def test_split_quadrants_returns_row_major_order():
    image = np.kron([[1, 2], [3, 4]], np.ones((2, 3)))
    assert [quadrant.mean() for quadrant in split_quadrants(image)] == [1, 2, 3, 4]
