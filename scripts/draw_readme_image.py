"""Draw docs/images/detections.jpg with the model of `bash scripts/quickstart.sh`."""

import argparse
from pathlib import Path

import cv2
import numpy as np

import act
from act.datasets.sources.synthetic import generate_scene
from act.formats.images import write_image
from act.structures import Labels, Pair
from act.visualization.boxes import draw_boxes
from act.visualization.montage import make_montage

SEED = 1  # the demo set has seed 0, so the model has not seen these scenes
SCALE = 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    detector = act.Detector.load(parser.parse_args().model)
    scenes = [generate_scene(np.random.default_rng([SEED, index])) for index in range(9)]
    scenes.sort(key=lambda scene: cv2.mean(scene[0])[0])
    tiles = []
    for rgb, ir, *_ in (scenes[-2], scenes[1]):  # one by day, and one at night
        result = detector(rgb, ir)
        pair = Pair("", rgb, ir, ir_labels=Labels(result.boxes, result.classes))
        pair = pair.apply_resize(*(round(SCALE * length) for length in pair.size))
        tiles += [draw_boxes(image, pair.ir_labels) for image in (pair.rgb, pair.ir)]
    montage = make_montage([tiles], detector.classes, "RGB and IR by day; RGB and IR at night")
    write_image(Path(__file__).parents[1] / "docs" / "images" / "detections.jpg", montage)


if __name__ == "__main__":
    main()
