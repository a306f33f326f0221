"""Generation of the priors that a prior file lacks."""

import sys
from collections.abc import Callable, Sequence

import numpy as np

from act.priors.prior_file import ModelPrior
from act.priors.vlm import PROMPTS, VlmPriorEstimator
from act.runtime.device import select_device
from act.runtime.parallel import map_prefetched, track_progress

type ImageLoader = Callable[[str], tuple[np.ndarray, np.ndarray]]

_LOADER_THREAD_COUNT = 4
_PROGRESS_LINE_COUNT = 20  # without a terminal, lines replace the progress bar


def _find_missing_stems(
    prior_file: ModelPrior, load_images: ImageLoader, stems: Sequence[str]
) -> list[str]:
    priors = map_prefetched(
        lambda stem: prior_file.find_prior(stem, *load_images(stem)), stems, _LOADER_THREAD_COUNT
    )
    return [stem for stem, prior in zip(stems, priors, strict=True) if prior is None]


def generate_missing_priors(
    prior_file: ModelPrior, load_images: ImageLoader, stems: Sequence[str]
) -> int:
    """Estimate the priors that `prior_file` lacks with its model, and return how many are new.

    Each prior is written as soon as it is estimated, so an interruption loses at most one.

    Args:
        prior_file: The file to complete.
        load_images: Returns a stem's RGB and IR image, (H, W, 3) uint8. Threads call it.
        stems: The pairs that need a prior.
    """
    pending = _find_missing_stems(prior_file, load_images, stems)
    if not pending:
        return 0
    estimator = VlmPriorEstimator(prior_file.model, select_device())
    with prior_file.open_for_append(PROMPTS):
        # Another process may have added priors while this one waited for the lock.
        pending = _find_missing_stems(prior_file, load_images, pending)
        print_interval = max(len(pending) // _PROGRESS_LINE_COUNT, 1)
        progress = track_progress(pending, "Estimating scene priors", len(pending))
        for done_count, stem in enumerate(progress, 1):
            rgb, ir = load_images(stem)
            prior_file.add_prior(stem, rgb, ir, estimator(stem, rgb, ir))
            if not sys.stderr.isatty() and done_count % print_interval == 0:
                print(f"{done_count}/{len(pending)} priors", flush=True)
    return len(pending)
