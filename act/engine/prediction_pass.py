"""Running the teacher on whole training pairs, between two steps."""

from collections.abc import Iterator, Sequence

from mmengine.runner import Runner

from act.engine.loops import get_train_loop
from act.inference.predictor import Predictor
from act.runtime.distributed import shard_items
from act.runtime.parallel import map_prefetched
from act.structures.batch import Detections


def predict_training_pairs(
    runner: Runner, predictor: Predictor, stems: Sequence[str], threshold: float, title: str
) -> Iterator[tuple[str, Detections]]:
    """Yield the stem and the detections of each readable pair in this process's shard of `stems`.

    Pairs are decoded in the background and predicted in batches. After each, the hook stage
    `after_pass_iter` receives `title`, `completed` and `total`, to show the progress.
    """
    image_cache = get_train_loop(runner).dataset.image_cache
    stems = shard_items(stems)
    loaded = map_prefetched(image_cache.try_load_images, stems, 1)  # the cache is not thread-safe
    pairs = ((index, *images) for index, images in enumerate(loaded) if images)
    for index, detections in predictor.predict_stream(pairs, threshold):
        yield stems[index], detections.to_tensors()
        runner.call_hook("after_pass_iter", title=title, completed=index + 1, total=len(stems))
