"""The commands of docs/guide.md, on a generated card with three videos and their telemetry."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np

from act.active_learning import selection
from act.datasets.sources.synthetic import CLASSES, generate_scene
from tests.cli.test_custom_data import SHORT_RUN_OVERRIDES
from tests.helpers.datasets import PER_IMAGE_FORMATS, write_file
from tests.helpers.embedders import RandomEmbedder
from tests.helpers.runs import ROOT, run_cli
from tests.helpers.surveys import Camera, format_subtitle, read_features, write_subtitles
from tests.helpers.videos import write_video

VIDEO_COUNT, SCENE_COUNT, FPS = 3, 4, 3
SELECTED_COUNT = 4  # in each round
EXTRA_ARGUMENTS = dict(
    check=["--sample", 1],
    train=["--cfg-options", *SHORT_RUN_OVERRIDES, "model.detector.closeups.name=test_resnet"],
    predict=["--no-adapt", "--no-pictures", "--score", 1e-5],
    test=["--no-adapt"],
)


def write_card(directory):
    """Write videos that show a new scene each second. Return its objects by its first frame."""
    rng = np.random.default_rng(0)
    directory.mkdir(parents=True)
    objects = {}
    for video_index in range(VIDEO_COUNT):
        name = f"DJI_202605041{video_index}0000_000{video_index + 1}"
        scenes = [generate_scene(rng) for _ in range(SCENE_COUNT)]
        for modality_index, lens in enumerate("VT"):
            frames = [scene[modality_index] for scene in scenes for _ in range(FPS)]
            path = write_video(directory / f"{name}_{lens}.MP4", frames, FPS, "mpeg4", "yuv420p")
            subtitles = [format_subtitle(Camera(north=100 * index)) for index in range(SCENE_COUNT)]
            write_subtitles(path.with_suffix(".SRT"), subtitles)
        for index, (*_, labels) in enumerate(scenes):
            names = [CLASSES[class_index] for class_index in labels.classes]
            objects[f"card1__{name}__{FPS * index:06}"] = list(
                zip(names, labels.boxes.tolist(), strict=True)
            )
    return objects


def label_images(directory, objects):
    """Save the true boxes beside each image, as a user of X-AnyLabeling does."""
    for path in directory.glob("*.jpg"):
        text = PER_IMAGE_FORMATS["anylabeling.json"](objects[path.stem], (256, 192), CLASSES)
        write_file(path.with_suffix(".json"), text)


def test_guide_leads_from_card_to_map(tmp_path, monkeypatch):
    objects = write_card(tmp_path / "CARD" / "DCIM")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(selection, "SceneEmbedder", RandomEmbedder)
    guide = (ROOT / "docs" / "guide.md").read_text("utf-8")
    guide = guide.replace("/media/CARD", "CARD").replace("--count 50", f"--count {SELECTED_COUNT}")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL):
        if language == "yaml":
            Path("dataset.yaml").write_text(Path("dataset.yaml").read_text() + block)
            continue
        for line in block.splitlines():
            match shlex.split(line):
                case ["act", command, *arguments]:
                    assert run_cli(command, *arguments, *EXTRA_ARGUMENTS.get(command, ())) == 0, (
                        line
                    )
                case ["xanylabeling", "--filename", directory, "--labels", class_list]:
                    assert Path(class_list).read_text().split() == CLASSES
                    label_images(Path(directory), objects)
                case ["cd", directory]:
                    monkeypatch.chdir(directory)
                case _:
                    subprocess.run(line, shell=True, check=True)

    assert len(list(Path("labels").iterdir())) == 2 * SELECTED_COUNT
    training, validation = (
        {stem for path in paths for stem in Path(path).read_text().split()}
        for paths in (["model1/labelled.txt", "model2/labelled.txt"], ["model2/val.txt"])
    )
    assert training and validation and not training & validation
    assert json.loads(Path("test2/metrics.json").read_text())["comparison"]["pairs"] > 0
    for name in re.findall(r"^\| `(\w+\.\w+)` \|", guide, re.MULTILINE):
        assert Path("results", name).is_file()
    positions, _ = read_features(Path("results"))
    assert len(positions) > 0
    assert (abs(positions - (0, 150)) < (60, 200)).all()
