import json
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from act.errors import InputError
from act.priors.prior_file import MissingPriorError, ModelPrior
from tests.helpers.runs import ROOT
from tests.helpers.scenes import make_prior

IMAGES = np.random.default_rng(0).integers(256, size=(2, 48, 64, 3), dtype=np.uint8)
PRIOR = make_prior(((0, 0.25), (0.5, 1)), night=True, rgb=0.125)
VERSION_1_PATH = ROOT / "tests" / "stored" / "priors_v1.jsonl"


@pytest.fixture
def prior_file(tmp_path):
    """A file of the model "a/b", with `PRIOR` for the stem "7"."""
    prior_file = ModelPrior("a/b", tmp_path / "priors.jsonl")
    with prior_file.open_for_append({}):
        prior_file.add_prior("7", *IMAGES, PRIOR)
    return prior_file


def list_keys(path):
    return [list(json.loads(line)) for line in path.read_text().splitlines()]


def test_model_prior_reads_a_file_with_a_bom_and_crlf(prior_file):
    path = prior_file.path
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    prior = ModelPrior("a/b", path)("7", *IMAGES)
    assert (prior.occupancy[1, 0], prior.night, prior.rgb_reliability) == (0.5, True, 0.125)


def test_model_prior_reads_version_1():
    prior = ModelPrior("example/model", VERSION_1_PATH)(
        "grey", *np.full((2, 8, 8, 3), 100, np.uint8)
    )
    assert prior.occupancy.tolist() == [[0.1, 0.2], [0.3, 0.4]]
    assert prior.ir_reliability == 0.9


def test_model_prior_writes_the_keys_of_version_1(prior_file):
    assert list_keys(prior_file.path) == list_keys(VERSION_1_PATH)


def test_model_prior_rejects_other_images_with_the_same_stem(prior_file):
    with pytest.raises(MissingPriorError, match=r"--prior pixels.*--prior Qwen/Qwen3-VL-2B"):
        prior_file("7", *IMAGES // 2)


def test_model_prior_rejects_the_file_of_another_model(prior_file):
    with pytest.raises(InputError, match="is from a/b"):
        ModelPrior("c/d", prior_file.path)


def test_open_for_append_rejects_other_prompts(prior_file):
    with (
        pytest.raises(InputError, match="other prompts"),
        prior_file.open_for_append({"night": "Dark?"}),
    ):
        pass


def test_open_for_append_waits_for_the_lock_and_reloads(prior_file):
    second_writer = ModelPrior("a/b", prior_file.path)

    def find_new_prior():
        with second_writer.open_for_append({}):
            return second_writer.find_prior("8", *IMAGES)

    with ThreadPoolExecutor(1) as pool, prior_file.open_for_append({}):
        future = pool.submit(find_new_prior)
        assert not wait([future], timeout=0.2).done
        prior_file.add_prior("8", *IMAGES, PRIOR)
    assert future.result().rgb_reliability == PRIOR.rgb_reliability
