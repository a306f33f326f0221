"""Parsing of the XML formats, VOC and CVAT. Namespaces and the case of names are ignored."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from lxml import etree

from act.errors import InputError
from act.formats.annotations.base import parse_coordinates
from act.formats.limits import MAX_TREE_BYTES
from act.formats.text_files import read_bytes

type Element = Any  # lxml has no type annotations

_PARSER = etree.XMLParser(
    resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
)


def read_xml(path: str) -> Element:
    """Return the root element of an XML file. A file with entities is rejected."""
    content = read_bytes(path, MAX_TREE_BYTES)
    # XML allows no blank lines before the declaration. Moving them keeps the line numbers.
    content = re.sub(rb"\A(\s+)(<\?xml.*?\?>)", rb"\2\1", content)
    try:
        root = etree.fromstring(content, _PARSER)
    except etree.XMLSyntaxError as error:
        raise InputError(
            f"the file is not valid XML ({error.msg}): repair or export it again"
        ) from None
    document = root.getroottree().docinfo
    if document.doctype and (document.internalDTD.entities() or list(root.iter(etree.Entity))):
        raise InputError("XML entities are not expanded: replace them by their text")
    return root


@lru_cache(maxsize=4096)
def normalise_tag(tag: str) -> str:
    """Return `tag` in lower case, without its namespace."""
    return tag.rpartition("}")[2].lower()


def get_children(element: Element) -> dict[str, Element]:
    """Return the children of `element` by normalised tag."""
    return {normalise_tag(child.tag): child for child in element}


def get_child_texts(element: Element) -> dict[str, str]:
    """Return the text of each child of `element` by normalised tag."""
    return {normalise_tag(child.tag): child.text for child in element}


def get_attributes(element: Element) -> dict[str, str]:
    """Return the attributes of `element` by lower-case name."""
    return {name.lower(): value for name, value in element.items()}


def parse_named_coordinates(texts: Mapping[str, str], names: str) -> list[float]:
    """Parse the entries of `texts` that the space-separated `names` select, in that order."""
    return parse_coordinates([texts.get(name) for name in names.split()])
