"""Importing this module registers all of ACT's components in MMRotate's registries.

Stored configs name it in `custom_imports`.
"""

from importlib import import_module

from act.registry import register_all_components

register_all_components()
import_module("act.datasets.browsing")  # for MMRotate's browse_dataset.py
