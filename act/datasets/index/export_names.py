"""Matching the names that `act select`, Roboflow and Label Studio give to images to their pairs."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from act.datasets.index.file_search import PairIdResolver, PairMatch
from act.formats.images import IMAGE_SUFFIXES

# Roboflow exports a.jpg as a_jpg.rf.HASH.jpg, and appends again after each further upload.
_ROBOFLOW_SUFFIX = re.compile(
    r"((_(jpe?g|png|bmp|tiff?|webp))*[._-]rf[._-][0-9a-f]{32})+(\.\w+)?$", re.IGNORECASE
)
# Label Studio prepends eight hexadecimal digits. A date is a part of the user's own name.
_LABEL_STUDIO_PREFIX = re.compile(r"^(?!20[0-4]\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)")
_FLAT_SEPARATOR = "__"
_MODALITY_SUFFIX = re.compile(f"{_FLAT_SEPARATOR}(rgb|ir)$")


def format_flat_name(stem: str, modality: str | None = None) -> str:
    """Return a file name without a suffix that identifies a pair, and optionally one of its images.

    Labelling tools drop or prepend directories, so the name includes the pair's subdirectories.
    """
    return _FLAT_SEPARATOR.join([*stem.split("/"), *filter(None, [modality])])


def _remove_image_suffix(name: str) -> str:
    return os.path.splitext(name)[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def _normalise_punctuation(name: str) -> str:
    """Return a form of `name` that is independent of the characters that uploads replace."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


class ExportNameResolver:
    """A lookup of pairs by the names in an export, for those that `id_resolver` does not match."""

    def __init__(self, id_resolver: PairIdResolver) -> None:
        self.id_resolver = id_resolver

    @cached_property
    def _directory_names(self) -> set[str]:
        """The path components of the pairs' subdirectories."""
        return {part for path in self.id_resolver.subdirectories for part in path.split("/")}

    @cached_property
    def _image_names(self) -> dict[str, set[str]]:
        """The file names of the images, by the normalised form of their stems."""
        names = defaultdict(set)
        for paths in self.id_resolver.pairs.values():
            for name in map(os.path.basename, paths):
                names[_normalise_punctuation(os.path.splitext(name)[0])].add(name)
        return dict(names)

    @cached_property
    def _stems_by_flat_name(self) -> dict[str, list[str]]:
        """The stems by their normalised flat name, and by that of their last components."""
        stems = defaultdict(list)
        for stem in self.id_resolver.pairs:
            components = stem.split("/")
            for start in range(max(len(components) - 1, 1)):
                stems[_normalise_punctuation("/".join(components[start:]))].append(stem)
        return dict(stems)

    def _find_flat_name(self, name: str) -> PairMatch | None:
        """Invert `format_flat_name`. The data's root may have moved up or down since."""
        flat_name, modality = unicodedata.normalize("NFC", _remove_image_suffix(name)), None
        if match := _MODALITY_SUFFIX.search(flat_name):
            flat_name, modality = flat_name[: match.start()], match[1]
        components = flat_name.split(_FLAT_SEPARATOR)
        for start in range(max(len(components) - 1, 1)):
            key = _normalise_punctuation("/".join(components[start:]))
            stems = self._stems_by_flat_name.get(key, [])
            if start:  # a stem with further directories contradicts those of the name
                stems = [stem for stem in stems if _normalise_punctuation(stem) == key]
            stems = [stem for stem in stems if format_flat_name(stem) == flat_name] or stems
            if len(stems) > 1:
                raise ValueError(f"'{name}' may be '{stems[0]}' or '{stems[1]}': add its directory")
            if stems:
                return PairMatch(stems[0], modality)
        return None

    def find_any_pair(self, name: str) -> PairMatch | None:
        """Return the result of `id_resolver` for `name`, or else that of `find_pair`."""
        return self.id_resolver.find_pair(name) or self.find_pair(name)

    def find_pair(self, name: str) -> PairMatch | None:
        """Return the pair whose image a tool exported as `name`, if any.

        Raises:
            ValueError: If `name` matches several pairs equally.
        """
        *directories, exported_name = name.replace("\\", "/").split("/")
        without_suffix = _ROBOFLOW_SUFFIX.sub("", exported_name)
        # An export's own directories, such as train/labels, say nothing about the pair.
        prefix = "".join(f"{part}/" for part in directories if part in self._directory_names)
        for original in (without_suffix, _LABEL_STUDIO_PREFIX.sub("", without_suffix)):
            if original != exported_name and (match := self._find_original(prefix, original)):
                return match
        return self._find_flat_name(exported_name) if _FLAT_SEPARATOR in exported_name else None

    def _find_original(self, prefix: str, name: str) -> PairMatch | None:
        if match := self.id_resolver.find_pair(prefix + name):
            return match
        image_names = self._image_names.get(_normalise_punctuation(_remove_image_suffix(name)), ())
        candidates = (self.id_resolver.find_pair(prefix + image) for image in sorted(image_names))
        matches = list(dict.fromkeys(filter(None, candidates)))
        if len(stems := sorted({match.stem for match in matches})) > 1:
            raise ValueError(f"'{name}' may be '{stems[0]}' or '{stems[1]}': restore its name")
        if len(matches) > 1:
            return PairMatch(stems[0])
        return matches[0] if matches else self._find_flat_name(name)
