from importlib import import_module
from pkgutil import walk_packages

import pytest
from mmengine import registry as root_registries

import act
from act.registry import COMPONENTS, register_all_components


def iter_registered_types(registry):
    yield from registry.module_dict.items()
    for child in registry.children.values():
        yield from iter_registered_types(child)


@pytest.fixture(scope="module")
def registered_modules():
    """The module of each type that ACT registers, once every module of ACT is imported."""
    register_all_components()
    for module in walk_packages(act.__path__, "act."):
        import_module(module.name)
    return {
        name: constructor.__module__
        for registry in vars(root_registries).values()
        if isinstance(registry, root_registries.Registry)
        for name, constructor in iter_registered_types(registry)
        if constructor.__module__.startswith("act.")
    }


def test_components_name_the_module_that_registers_them(registered_modules):
    expected = {name: entry.module for name, entry in COMPONENTS.items() if entry.module}
    assert {name: registered_modules.get(name) for name in expected} == expected


def test_components_include_every_registered_type(registered_modules):
    assert registered_modules.keys() - COMPONENTS.keys() == set()
