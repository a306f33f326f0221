"""Detecting objects in a stream of pairs, with the corrections that each flight needs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from act.datasets.index.image_index import get_subdirectory
from act.errors import InputError
from act.inference.flights.adaptation import Adaptation
from act.inference.flights.appearance import Appearance, detect_objects
from act.inference.flights.checks import (
    CameraError,
    CheckedPair,
    FlightRegistration,
    inspect_pair,
)
from act.inference.flights.search import EVIDENCE_THRESHOLD, AppearanceSearch, compute_evidence
from act.inference.predictor import Predictor
from act.runtime.parallel import map_prefetched
from act.structures.detections import Detections

PROBE_INTERVAL = 16  # in pairs, on average; a probe costs as much as a pair
_MAX_PROBE_CREDIT = 3  # the probes that may be saved up for a sudden change
_SUSPICIOUS_EVIDENCE_RATIO = 0.6  # of the running mean
_MAX_CHUNK_PIXELS = 2**25  # this limits the memory for the pairs that wait for a probe


class NamedPair[Key](NamedTuple):
    """Preprocessed images (H, W, 3), and any key. The directory of `name` identifies the flight."""

    key: Key
    name: str
    rgb: np.ndarray
    ir: np.ndarray


type ErrorHandler = Callable[[Any, InputError], None]  # receives the key of a skipped pair
type _Chunk = list[tuple[NamedPair[Any], CheckedPair]]


@dataclass
class _Flight:
    """The state of the pairs for which `_identify_flight` gives one value."""

    registration: FlightRegistration
    appearance: Appearance
    mean_evidence: float | None = None  # None before the first probe


def _identify_flight(named: NamedPair[Any], pair: CheckedPair) -> object:
    """Return what the pairs of a flight share: a directory, about a size, and a palette or none."""
    size_class = round(math.log2(pair.ir.size))
    return get_subdirectory(named.name), size_class, pair.grey_ir is None


class AdaptivePredictor:
    """A predictor that notices changed cameras. It remembers each flight between calls.

    Args:
        predictor: The model.
        is_enabled: If False, every pair goes to `predictor` as it is.
        is_live: If True, no result waits for a probe, whose outcome applies to later pairs.
    """

    def __init__(
        self, predictor: Predictor, is_enabled: bool = True, is_live: bool = False
    ) -> None:
        self.predictor = predictor
        self.is_enabled = is_enabled
        self.is_live = is_live
        self._flights: dict[object, _Flight] = {}
        self._probe_credit: float = _MAX_PROBE_CREDIT

    def _iter_chunks(
        self, pairs: Iterable[NamedPair[Any]], chunk_size: int, on_error: ErrorHandler | None
    ) -> Iterator[_Chunk]:
        """Yield consecutive inspected pairs of one flight."""

        def inspect(named: NamedPair[Any]) -> tuple[NamedPair[Any], CheckedPair | InputError]:
            try:
                return named, inspect_pair(self.predictor, named.rgb, named.ir)
            except InputError as error:
                return named, error

        chunk: _Chunk = []
        thread_count = self.predictor.thread_count if chunk_size > 1 else 0
        for named, pair in map_prefetched(inspect, pairs, thread_count):
            if isinstance(pair, InputError):
                if on_error is None or isinstance(pair, CameraError):
                    raise _prefix_error(named.name, pair)
                on_error(named.key, pair)
                continue
            if chunk and _identify_flight(named, pair) != _identify_flight(*chunk[0]):
                yield chunk
                chunk = []
            chunk.append((named, pair))
            if len(chunk) >= min(chunk_size, _MAX_CHUNK_PIXELS // pair.ir[..., 0].size):
                yield chunk
                chunk = []
        if chunk:
            yield chunk

    def _should_probe(self, flight: _Flight, detections: Sequence[Detections]) -> bool:
        """Probe a new or a changed flight, and otherwise as often as the credit allows."""
        evidence = float(np.mean([compute_evidence(values) for values in detections]))
        previous = flight.mean_evidence
        flight.mean_evidence = evidence if previous is None else (3 * previous + evidence) / 4
        credit = self._probe_credit + len(detections) / PROBE_INTERVAL
        is_suspicious = previous is not None and evidence <= _SUSPICIOUS_EVIDENCE_RATIO * previous
        should_probe = (
            previous is None
            or (flight.appearance != Appearance() and not self.is_live)
            or credit >= (1 if is_suspicious else _MAX_PROBE_CREDIT)
        )
        self._probe_credit = min(max(credit - should_probe, 0), _MAX_PROBE_CREDIT)
        return should_probe

    def _predict_chunk(
        self, chunk: _Chunk, threshold: float | None
    ) -> Iterator[tuple[Any, Detections, Adaptation]]:
        predictor = self.predictor
        new_flight = _Flight(FlightRegistration(predictor), Appearance())
        flight = self._flights.setdefault(_identify_flight(*chunk[0]), new_flight)
        pairs = []
        for named, pair in chunk:
            try:
                pairs.append(flight.registration.register_pair(pair))
            except CameraError as error:
                raise _prefix_error(named.name, error) from None

        min_score = threshold and min(threshold, EVIDENCE_THRESHOLD)
        results = detect_objects(predictor, pairs, flight.appearance, min_score)
        appearance = flight.appearance
        should_probe = self._should_probe(flight, results)
        if should_probe and not self.is_live:
            appearance = AppearanceSearch(predictor, pairs, results, appearance).find_appearance()
        if appearance != flight.appearance:
            flight.appearance = appearance
            results = detect_objects(predictor, pairs, appearance, min_score)

        for (named, _), pair, detections in zip(chunk, pairs, results, strict=True):
            adaptation = Adaptation(
                pair.rgb_matrix,
                pair.modality,
                pair.is_unregistered,
                appearance.scale,
                appearance.is_inverted and pair.modality != "rgb",
                pair.grey_ir is not None and not appearance.keeps_palette,
                pair.is_degraded,
            )
            yield named.key, detections.select(detections.scores >= (threshold or 0)), adaptation
        if should_probe and self.is_live:
            search = AppearanceSearch(predictor, pairs, results, appearance)
            flight.appearance = search.find_appearance()

    def predict_stream[Key](
        self,
        pairs: Iterable[NamedPair[Key]],
        threshold: float | None = None,
        on_error: ErrorHandler | None = None,
        chunk_size: int = PROBE_INTERVAL,
    ) -> Iterator[tuple[Key, Detections, Adaptation]]:
        """Yield each pair's key and detections, as `Predictor.predict_stream`, and its changes.

        Args:
            pairs: The pairs, with those of a flight next to each other.
            threshold: The minimum score. None selects the head's own.
            on_error: Receives each pair whose IR image is unusable. Without it, that is an error.
            chunk_size: The pairs that are read before the first of them is returned. A probe
                selects among them, and its result applies to all of them.

        Raises:
            CameraError: If the inputs are swapped, or do not match and the model needs both.
        """
        if not self.is_enabled:
            inputs = ((named.key, named.rgb, named.ir) for named in pairs)
            for key, detections in self.predictor.predict_stream(inputs, threshold):
                yield key, detections, Adaptation()
            return
        for chunk in self._iter_chunks(pairs, chunk_size, on_error):
            yield from self._predict_chunk(chunk, threshold)


def _prefix_error(name: str, error: InputError) -> InputError:
    return type(error)(f"{name}: {error}") if name else error
