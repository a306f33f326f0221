"""The relative paths under which labelling tools find the labels of each image."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from act.datasets.index.file_search import MODALITIES
from act.datasets.index.image_index import get_subdirectory
from act.datasets.index.pairing import PairPaths
from act.formats.videos import is_video


def _find_shared_name(names: Iterable[tuple[str, str]]) -> str | None:
    """Return a name that several stems have in any letter case, given (name, stem) tuples."""
    stems_by_name = defaultdict(set)
    for name, stem in names:
        stems_by_name[name.casefold()].add(stem)
        if len(stems_by_name[name.casefold()]) > 1:
            return name
    return None


class LabelLayout:
    """The label paths of the images of `modality`, which are unique among all of `pairs`.

    Args:
        pairs: The image or video paths of every pair that the user may open in a tool, by stem,
            including those that get no labels.
        modality: The camera whose images are labelled.

    Attributes:
        shared_name: A file name, without its suffix, that images of several pairs have, or None.
    """

    def __init__(self, pairs: Mapping[str, PairPaths], modality: str) -> None:
        stills = {stem: paths for stem, paths in pairs.items() if not is_video(paths[0])}
        names = [(Path(path).stem, stem) for stem, paths in stills.items() for path in paths]
        if len(stills) < len(pairs):
            # The frames of each video are numbered from 0, and may have any still's number.
            names += [("000000", stem) for name, stem in names if name.isdecimal()]
            names += [("000000", stem) for stem in pairs if stem not in stills]
        self.shared_name = _find_shared_name(names)

        images = {stem: paths[MODALITIES.index(modality)] for stem, paths in stills.items()}
        self._subdirectories: dict[str, str] = {}
        # With a pattern such as */ir.jpg, a stem lacks the directory that tells the images apart.
        if _find_shared_name(
            (f"{get_subdirectory(stem)}/{Path(path).stem}", stem) for stem, path in images.items()
        ):
            root = os.path.commonpath(list(map(os.path.abspath, images.values())))
            self._subdirectories = {
                stem: Path(os.path.relpath(path, root)).parent.as_posix()
                for stem, path in images.items()
            }

    def get_image_path(self, stem: str, image_path: str) -> PurePosixPath:
        """Return the path of a pair's or a video frame's image, below the image directory."""
        subdirectory = self._subdirectories.get(stem, get_subdirectory(stem))
        return PurePosixPath(subdirectory, os.path.basename(image_path))

    def get_xanylabeling_path(self, stem: str, image_path: str) -> PurePosixPath:
        """Return the relative path of an image's X-AnyLabeling file.

        The tool reads only OUTPUT_DIRECTORY/BASENAME.json, so the files are in one directory. If
        images share a name, that would show one's boxes on the other, so subdirectories are kept.
        """
        path = self.get_image_path(stem, image_path).with_suffix(".json")
        return path if self.shared_name else PurePosixPath(path.name)
