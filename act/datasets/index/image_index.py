"""The image files of a data set: their validity, sizes and reference frames."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from act.calibration.preprocessing import PairPreprocessor, ReferenceFrame
from act.datasets.index.cache import FileCache
from act.datasets.index.issues import IssueCollector
from act.datasets.index.pair_reader import read_pair
from act.datasets.index.pairing import PairPaths
from act.datasets.index.signatures import read_image_signature
from act.errors import InputError
from act.formats.images import CORRUPT_IMAGE_MESSAGE, ImageInfo, probe_image
from act.structures.pair import select_modalities
from act.structures.pair_record import ImageSignature, PairSignature
from act.structures.size import Size


def get_subdirectory(stem: str) -> str:
    """Return the directories of `stem`, or "" for a pair directly in the image directory."""
    return stem.rpartition("/")[0]


class ImageIndex:
    """The images of all pairs, each of which is probed when it is first needed.

    Args:
        root: The directory of the data set, which identifies its cache files.
        paths: The RGB and the IR path of each stem.
        preprocessor: Maps a pair's images to its reference frame.
        issues: Receives the errors and warnings.

    Attributes:
        image_infos: The result of `probe_images` for each path.
    """

    def __init__(
        self,
        root: Path,
        paths: Mapping[str, PairPaths],
        preprocessor: PairPreprocessor,
        issues: IssueCollector,
    ) -> None:
        self.paths = paths
        self.preprocessor = preprocessor
        self.issues = issues
        self.image_infos: dict[str, ImageInfo] = {}
        self._header_cache = FileCache(root, "Finding images", probe_image, ImageInfo)
        self._decoding_cache = FileCache(root, "Decoding images", probe_image, ImageInfo)
        self._signature_cache = FileCache(
            root, "Hashing images", read_image_signature, ImageSignature
        )
        self._signatures: dict[str, ImageSignature] = {}
        self._frames: dict[str, ReferenceFrame | None] = {}

    def _needs_probe(self, path: str, decode: bool) -> bool:
        info = self.image_infos.get(path)
        return info is None or (decode and not (info.thumbnail or info.error))

    def probe_images(self, stems: Iterable[str], decode: bool = False) -> None:
        """Fill `image_infos`. Without `decode`, corruption within a file is not detected."""
        unique_paths = dict.fromkeys(path for stem in stems for path in self.paths[stem])
        if paths := [path for path in unique_paths if self._needs_probe(path, decode)]:
            cache = self._decoding_cache if decode else self._header_cache
            infos = cache([(path, decode) for path in paths])
            self.image_infos.update(zip(paths, infos, strict=True))

    def iter_errors(self, stem: str) -> Iterator[tuple[str, str]]:
        """Yield the path and the error message of each unreadable image of a probed pair."""
        for path in self.paths[stem]:
            if message := self.image_infos[path].error:
                yield path, message

    def is_valid(self, stem: str) -> bool:
        """Return whether both images of a probed pair are readable."""
        rgb_path, ir_path = self.paths[stem]
        return not (self.image_infos[rgb_path].error or self.image_infos[ir_path].error)

    def get_sizes(self, stem: str) -> tuple[Size, Size]:
        """Return the (width, height) of the RGB and of the IR file of a probed pair."""
        rgb_path, ir_path = self.paths[stem]
        return self.image_infos[rgb_path].size, self.image_infos[ir_path].size

    def get_frame(self, stem: str) -> ReferenceFrame | None:
        """Return a valid pair's reference frame. If it has none, report the error."""
        if stem not in self._frames:
            try:
                frame = self.preprocessor.get_frame(*self.get_sizes(stem), get_subdirectory(stem))
            except InputError as error:
                frame = None
                self.issues.add_error_once(self.paths[stem][0], str(error))
            self._frames[stem] = frame
        return self._frames[stem]

    def filter_valid_pairs(
        self, stems: Collection[str], decode: bool = False, is_evaluation: bool = False
    ) -> list[str]:
        """Return the valid pairs of `stems`, and report the others, as `PairSource.validate`."""
        self.probe_images(stems, decode)
        valid_stems = []
        for stem in stems:
            if self.is_valid(stem):
                self.get_frame(stem)  # reports incompatible image sizes
                valid_stems.append(stem)
                continue
            for path, message in self.iter_errors(stem):
                if message != CORRUPT_IMAGE_MESSAGE:
                    self.issues.add_error(path, message)
                elif is_evaluation:
                    self.issues.add_error(
                        path,
                        "the image is corrupt, and skipping its pair would change the metrics: "
                        "replace it, or remove the pair from the data set",
                    )
                else:
                    self.issues.add_warning("damaged", [path])
        return valid_stems

    def read_image_signatures(self, paths: Collection[str]) -> list[ImageSignature]:
        """Return the signature of each of the image files `paths`."""
        if missing := [path for path in dict.fromkeys(paths) if path not in self._signatures]:
            signatures = self._signature_cache([(path,) for path in missing])
            self._signatures.update(zip(missing, signatures, strict=True))
        return [self._signatures[path] for path in paths]

    def read_pair_signatures(self, stems: Collection[str]) -> list[PairSignature]:
        """Return the signature of each pair. That of a modality that the data lacks is empty."""
        paths = [path for stem in stems for path in self.paths[stem]]
        signatures = self.read_image_signatures(paths)
        rgb, ir = (
            signatures[index::2]
            if modality in self.preprocessor.modalities
            else [ImageSignature()] * len(stems)
            for index, modality in enumerate(("rgb", "ir"))
        )
        return list(zip(rgb, ir, strict=True))

    def replace_preprocessor(self, preprocessor: PairPreprocessor) -> "ImageIndex":
        """Return a copy that reads the images of `preprocessor`'s modalities, and applies it."""
        index = copy.copy(self)
        index.preprocessor = preprocessor
        index.paths = {
            stem: select_modalities(preprocessor.modalities, *paths)
            for stem, paths in self.paths.items()
        }
        return index

    def read_images(self, stem: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the RGB and the IR image, both (H, W, 3) uint8 in the pair's reference frame."""
        return read_pair(self.paths[stem], self.preprocessor, get_subdirectory(stem))
