"""A scene prior from a frozen vision-language model.

Each value is the probability of "yes" against "no" as the answer's first token, so nothing is
sampled. A model that starts its answer with another token is rejected.
"""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from act.errors import InputError, import_extra
from act.priors.prior_file import DEFAULT_MODEL
from act.runtime.device import should_use_bfloat16
from act.runtime.hub import limit_hub_timeouts
from act.structures.scene_prior import ScenePrior
from act.structures.size import get_image_size

# A prior file stores these, and cannot be extended once they change.
PROMPTS = {
    "night": "Was this aerial photo taken at night? Answer yes or no.",
    "occupancy": "Are there any cars, vans or trucks in this aerial image? Answer yes or no.",
    "rgb_reliability": "Is this aerial photo bright and clear? Answer yes or no.",
    "ir_reliability": "Is this aerial thermal image sharp and clear? Answer yes or no.",
}
# The size of every image that the model receives, in pixels.
_LONG_SIDE_LENGTH = 512
_MIN_SIDE_LENGTH = 32
_MIN_ANSWER_PROBABILITY = 0.1  # of "yes" and "no" together, as the first token


def split_quadrants(image: np.ndarray) -> list[np.ndarray]:
    """Return the four quadrants of an image, in row-major order."""
    return [
        quadrant for half in np.array_split(image, 2) for quadrant in np.array_split(half, 2, 1)
    ]


def _resize_for_model(image: np.ndarray) -> Image.Image:
    scale = _LONG_SIDE_LENGTH / max(get_image_size(image))
    size = [max(round(scale * length), _MIN_SIDE_LENGTH) for length in get_image_size(image)]
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return Image.fromarray(cv2.resize(image, size, interpolation=interpolation))


@contextmanager
def _suppress_transformers_output() -> Iterator[None]:
    """Hide transformers' warnings within the block, and its progress bars without a terminal."""
    settings = import_extra("transformers", "vlm").logging
    with ExitStack() as stack:
        stack.callback(settings.set_verbosity, settings.get_verbosity())
        settings.set_verbosity(logging.ERROR)
        if settings.is_progress_bar_enabled() and not sys.stderr.isatty():
            stack.callback(settings.enable_progress_bar)
            settings.disable_progress_bar()
        yield


def _find_first_token_ids(tokenizer: Any, word: str) -> set[int]:
    """Return the tokens with which `word` can start, with or without a capital and a space."""
    return {
        tokenizer.encode(prefix + variant, add_special_tokens=False)[0]
        for variant in (word, word.title())
        for prefix in ("", " ")
    }


class VlmPriorEstimator:
    """A `PriorEstimator` that queries an image-text-to-text model of transformers.

    Args:
        name: The model's hub name or directory. Remote code is never run.
        device: The device on which the model runs. With "cuda", it may span several GPUs.
    """

    @_suppress_transformers_output()
    def __init__(self, name: str, device: torch.device) -> None:
        transformers = import_extra("transformers", "vlm")
        limit_hub_timeouts()
        dtype = torch.bfloat16 if should_use_bfloat16(device, "auto") else torch.float32
        # On a CPU, plain matrix products are faster than torch's fused attention.
        device_options = (
            dict(device_map="auto") if device.type == "cuda" else dict(attn_implementation="eager")
        )
        try:
            self.processor = transformers.AutoProcessor.from_pretrained(
                name, trust_remote_code=False
            )
            self.model = transformers.AutoModelForImageTextToText.from_pretrained(
                name, dtype=dtype, trust_remote_code=False, **device_options
            ).eval()
            tokenizer = self.processor.tokenizer
        except Exception as error:  # the hub and each model's loader raise different types
            reason = " ".join(str(error).split())[:200]
            raise InputError(
                f"cannot load the model {name} ({reason}): set --model to the hub name or the "
                f"directory of an image-text-to-text model, such as the small {DEFAULT_MODEL}, or "
                "train with --prior pixels"
            ) from None
        self.name = name
        tokenizer.padding_side = "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False  # the images are small
        yes_ids = _find_first_token_ids(tokenizer, "yes")
        no_ids = _find_first_token_ids(tokenizer, "no")
        self.yes_token_ids = sorted(yes_ids - no_ids)
        self.no_token_ids = sorted(no_ids - yes_ids)

    def _format_prompt(self, prompt: str) -> Any:
        if not getattr(self.processor, "chat_template", None):
            return f"{getattr(self.processor, 'image_token', '')}{prompt}"
        chat = [dict(role="user", content=[dict(type="image"), dict(type="text", text=prompt)])]
        # By default, a reasoning model's template opens a <think> block, in place of the answer.
        return self.processor.apply_chat_template(
            chat, add_generation_prompt=True, enable_thinking=False
        )

    @torch.no_grad()
    @_suppress_transformers_output()
    def score_prompts(self, queries: Sequence[tuple[np.ndarray, str]]) -> list[float]:
        """Return the probability of "yes" against "no" for each query, to four decimals.

        Args:
            queries: One batch, of (H, W, 3) uint8 images each with a key of `PROMPTS`.
        """
        inputs = self.processor(
            images=[[_resize_for_model(image)] for image, _ in queries],
            text=[self._format_prompt(PROMPTS[key]) for _, key in queries],
            padding=True,
            return_tensors="pt",
        ).to(self.model.device, self.model.dtype)
        (logits,) = self.model.generate(
            **inputs,
            max_new_tokens=1,
            do_sample=False,
            num_beams=1,
            output_logits=True,
            return_dict_in_generate=True,
        ).logits
        yes_logits = logits[:, self.yes_token_ids].float().logsumexp(1)
        no_logits = logits[:, self.no_token_ids].float().logsumexp(1)
        log_odds = yes_logits - no_logits
        if not log_odds.isfinite().all():
            raise InputError(
                f"{self.name} gives no finite logits for 'yes' and 'no': choose another --model"
            )
        log_probabilities = yes_logits.logaddexp(no_logits) - logits.float().logsumexp(1)
        if not (probability := log_probabilities.min().exp().item()) >= _MIN_ANSWER_PROBABILITY:
            raise InputError(
                f"{self.name} starts its answer with 'yes' or 'no' with a probability of only "
                f"{probability:.1e}, as a model that always reasons first does: set --model to "
                "an instruct model"
            )
        return [round(probability, 4) for probability in log_odds.sigmoid().tolist()]

    def estimate_occupancy(self, rgb: np.ndarray, ir: np.ndarray, night: bool) -> np.ndarray:
        """Return the occupancy grid (2, 2), from the IR image at night and from RGB by day.

        Each quadrant is a separate query, because small models cannot localise objects.
        """
        queries = [(quadrant, "occupancy") for quadrant in split_quadrants(ir if night else rgb)]
        return np.reshape(self.score_prompts(queries), (2, 2))

    def __call__(self, stem: str, rgb: np.ndarray, ir: np.ndarray) -> ScenePrior:
        """Estimate a pair's prior. No batch mixes pairs, so it does not depend on other pairs."""
        night_probability, rgb_reliability, ir_reliability = self.score_prompts(
            [(rgb, "night"), (rgb, "rgb_reliability"), (ir, "ir_reliability")]
        )
        night = night_probability > 0.5
        occupancy = self.estimate_occupancy(rgb, ir, night)
        return ScenePrior(occupancy, night, rgb_reliability, ir_reliability)
