"""`act select`: from a data set's unlabelled pairs to a directory for a labelling tool."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from act.active_learning.acquisition import compute_acquisition_scores, select_coreset
from act.active_learning.embedding import SceneEmbedder, SceneEmbedding
from act.active_learning.images import export_images
from act.active_learning.montages import write_montages
from act.active_learning.pre_labels import predict_pre_labels
from act.active_learning.redundancy import KnownPairs
from act.active_learning.tool_files import write_tool_files
from act.datasets.budget import Budget
from act.datasets.build import build_source
from act.datasets.file_source import FilePairSource
from act.datasets.index.image_index import ImageIndex
from act.datasets.index.issues import IssueCollector
from act.datasets.index.near_duplicates import PairSummary
from act.datasets.source import PairSource
from act.errors import CorruptImageError, InputError
from act.formats.text_files import write_list
from act.inference.data_source import adapt_predictor_to_data, add_model_homography
from act.inference.label_modality import find_data_modality, select_label_modality
from act.inference.predictor import Predictor
from act.runtime.device import select_device
from act.runtime.filesystem import create_output_directory
from act.runtime.parallel import get_prefetch_thread_count, map_prefetched, track_progress
from act.structures import Labels

# The embedder's input size. With a model, the embedder only compares scenes and counts no objects.
_SIDE_LENGTH_WITHOUT_MODEL = 1024
_SIDE_LENGTH_WITH_MODEL = 384
_PLACEHOLDER_CLASS_NAME = "vehicle"  # a tool needs at least one class


@dataclass(frozen=True, kw_only=True)
class SelectionRequest:
    """The data and the options of `run_selection`.

    Attributes:
        output_directory: A new or empty directory.
        data_config: A config's `data`.
        count: The number of pairs to select.
        labelled_list: A file that lists the labelled pairs (default: those that have labels).
        from_scratch: Whether no pair counts as labelled.
        max_candidates: The maximum number of pairs that are compared, at least twice `count`.
        embedder_weights: The embedder's timm weights, for use offline.
        model_name: The model's name in predictions.json.
        label_formats: The formats of `write_tool_files`.
        label_modality: The camera whose images are labelled (default: the data's, or IR).
    """

    output_directory: Path
    data_config: Mapping[str, Any]
    count: int
    labelled_list: Path | None = None
    from_scratch: bool = False
    max_candidates: int = 3000
    embedder_weights: Path | None = None
    model_name: str = ""
    label_formats: Sequence[str] = ()
    label_modality: str | None = None


class SelectionSummary(NamedTuple):
    """What `run_selection` wrote. `issues` has the errors and warnings about the data."""

    selected_count: int
    candidate_count: int
    modality: str
    list_path: Path
    montage_paths: list[Path]
    issues: IssueCollector
    warnings: Sequence[str]


def subsample_stems(stems: Sequence[str], max_count: int) -> list[str]:
    """Return at most `max_count` stems, evenly spaced from the first to the last.

    Neighbouring pairs of a flight are similar, so little information is lost.
    """
    indices = np.linspace(0, len(stems) - 1, min(max_count, len(stems)), dtype=int)
    return [stems[index] for index in indices]


def select_pairs_to_label(
    source: PairSource,
    candidates: Sequence[str],
    labelled: Sequence[str],
    count: int,
    embedder: SceneEmbedder,
    predictor: Predictor | None = None,
    evaluation: Sequence[str] = (),
) -> list[str]:
    """Return the stems of up to `count` candidates, best first. No label is read.

    None is a near-duplicate of another, or of a labelled or evaluation pair.

    Args:
        source: The data set. Corrupt images are skipped, with a warning in its `issues`.
        candidates: The stems to select from.
        labelled: The stems of the labelled pairs, whose scenes count as covered.
        count: The number of pairs to select.
        embedder: The network whose embeddings measure the similarity of scenes.
        predictor: The model whose detections give the acquisition scores. Without one, the score
            is the embedder's object count.
        evaluation: The stems of the validation and test pairs.
    """
    scenes: dict[str, SceneEmbedding] = {}
    summaries: dict[str, PairSummary] = {}
    thread_count = get_prefetch_thread_count(embedder.device.type == "cuda")

    def load_pair(stem: str) -> tuple[str, np.ndarray, np.ndarray] | None:
        try:
            rgb, ir = source.images(stem)
        except CorruptImageError:
            source.issues.add_warning("damaged", [stem])
            return None
        summaries[stem] = PairSummary(rgb, ir)
        return stem, rgb, ir

    def prepare_pair(stem: str) -> tuple[str, np.ndarray, np.ndarray, Tensor] | None:
        return (*pair, embedder.preprocess_image(pair[1])) if (pair := load_pair(stem)) else None

    def embed_pairs(
        stems: Sequence[str], title: str
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Fill `scenes`, and yield the images, so that the predictor need not decode them again."""
        pairs = track_progress(map_prefetched(prepare_pair, stems, thread_count), title, len(stems))
        for stem, rgb, ir, embedder_input in filter(None, pairs):
            scenes[stem] = embedder(embedder_input)
            yield stem, rgb, ir

    for stem in track_progress(evaluation, "Evaluation pairs", len(evaluation)):
        load_pair(stem)
    labelled_embeddings = [
        scenes[stem].embedding for stem, _, _ in embed_pairs(labelled, "Labelled pairs")
    ]
    known_pairs = KnownPairs()
    for stem in sorted(summaries):
        known_pairs.add_pair(summaries[stem])
    candidate_pairs = embed_pairs(candidates, "Candidates")
    if predictor is None:
        stems = [stem for stem, _, _ in candidate_pairs]
        acquisition_scores = np.array([scenes[stem].object_count for stem in stems])
    else:
        threshold = predictor.resolve_score_threshold()
        predictions = {
            stem: detections.to_arrays()[1:]
            for stem, detections in predictor.predict_stream(candidate_pairs, threshold / 2)
        }
        stems = list(predictions)
        acquisition_scores = compute_acquisition_scores(
            list(predictions.values()), threshold, len(predictor.classes)
        )
    if len(stems) < count:
        raise InputError(
            f"--count is {count}, but only {len(stems)} candidates are valid: lower it"
        )
    embeddings = np.array([scenes[stem].embedding for stem in stems])
    indices = select_coreset(
        embeddings,
        acquisition_scores,
        np.reshape(labelled_embeddings, (-1, embeddings.shape[1])),
        count,
        [summaries[stem] for stem in stems],
        known_pairs,
    )
    return [stems[index] for index in indices]


def _split_candidates(
    source: PairSource, files: FilePairSource, request: SelectionRequest
) -> tuple[list[str], list[str], list[str]]:
    """Return the stems of the valid candidates, other labelled pairs and evaluation pairs."""
    training = files.validate(source.stems("train"))
    files.issues.raise_if_errors()
    if request.from_scratch:
        labelled: list[str] = []
    elif request.labelled_list:
        budget = Budget(labelled=str(request.labelled_list))
        labelled, _ = budget.split_pairs(source, id_resolver=files.id_resolver)
    else:
        labelled = [stem for stem in files.image_index.paths if source.has_labels(stem)]
    labelled = files.validate(labelled)
    evaluation = {stem for split in ("val", "test") for stem in files.splits.get(split, ())}
    candidates = sorted(set(training) - set(labelled) - evaluation)
    if len(candidates) < request.count:
        raise InputError(
            f"--count is {request.count}, but only {len(candidates)} training pairs are "
            "unlabelled: lower it or, to select among labelled pairs too, give --from-scratch or "
            "--labelled LIST"
        )
    labelled = [stem for stem in labelled if stem not in evaluation]
    return candidates, labelled, files.validate(sorted(evaluation))


def _build_sources(
    request: SelectionRequest, predictor: Predictor | None
) -> tuple[PairSource, ImageIndex, Predictor | None]:
    """Return the source of the model's images, an index of all images, and the adapted model."""
    data_config = request.data_config
    if predictor:
        data_config = add_model_homography(data_config, predictor)
    source = build_source(data_config)
    if (files := source.file_source) is None:
        raise InputError(
            f"the pairs of {data_config['type']} are not files: give a data file as --data"
        )
    if predictor:
        predictor = adapt_predictor_to_data(predictor, source.preprocessor, data_config)
        source = source.replace_preprocessor(predictor.preprocessor)
    # A single-camera model's source has neither the other camera's paths nor its reference frames.
    has_all_cameras = source.preprocessor.modalities == files.preprocessor.modalities
    preprocessor = source.preprocessor if has_all_cameras else files.preprocessor
    image_index = ImageIndex(files.root, files.image_index.paths, preprocessor, files.issues)
    return source, image_index, predictor


def _select_modality(
    request: SelectionRequest, files: FilePairSource, modalities: Sequence[str]
) -> str:
    """Return the modality to label, among the data's. `files` has those that the model reads."""
    modality = request.label_modality
    if not modality and len(modalities) == 2:
        modality = (
            find_data_modality(request.data_config, files) or files.preprocessor.modalities[-1]
        )
    return select_label_modality(modalities, modality, None, None)


def run_selection(request: SelectionRequest, predictor: Predictor | None) -> SelectionSummary:
    """Select pairs to label, and write the directory that `docs/selection.md` describes."""
    directory = request.output_directory
    with create_output_directory(directory):
        source, image_index, predictor = _build_sources(request, predictor)
        files = source.file_source
        assert files is not None
        modality = _select_modality(request, files, image_index.preprocessor.modalities)
        max_count = max(request.max_candidates, 2 * request.count)
        splits = _split_candidates(source, files, request)
        candidates, labelled, evaluation = (subsample_stems(stems, max_count) for stems in splits)
        embedder = SceneEmbedder(
            select_device(),
            _SIDE_LENGTH_WITH_MODEL if predictor else _SIDE_LENGTH_WITHOUT_MODEL,
            str(request.embedder_weights) if request.embedder_weights else None,
        )
        selected = select_pairs_to_label(
            source, candidates, labelled, request.count, embedder, predictor, evaluation
        )
        if not (selected := image_index.filter_valid_pairs(selected, decode=True)):
            raise InputError(
                "every candidate is a near-duplicate of a labelled pair: add other footage"
            )
        pairs = export_images(directory, image_index, selected, modality)
        write_list(list_path := directory / "selected.txt", selected)
        labels, pre_labels, model_classes = dict.fromkeys(selected, Labels()), None, []
        if predictor:
            pre_labels = predict_pre_labels(
                predictor, request.model_name, files, selected, image_index, modality
            )
            labels |= pre_labels.frame_labels
            model_classes = list(predictor.classes)
        class_names = list(dict.fromkeys([*model_classes, *source.classes]))
        tool_classes = class_names or [_PLACEHOLDER_CLASS_NAME]
        write_tool_files(directory, pairs, request.label_formats, tool_classes, pre_labels)
        montage_paths = write_montages(directory, files, labels, model_classes)

    warnings = []
    if len(selected) < request.count:
        warnings.append(
            f"--count is {request.count}, but the other candidates are near-duplicates of the "
            "selected or the labelled pairs"
        )
    if not class_names:
        warnings.append(
            f"the tools' files have only the class '{_PLACEHOLDER_CLASS_NAME}': add yours in the "
            "tool, or set 'classes' in the data file and select again"
        )
    return SelectionSummary(
        len(selected), len(splits[0]), modality, list_path, montage_paths, files.issues, warnings
    )
