"""Packages `act`, and ships `configs/` inside it as `act.configs`."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["act", "act.*"]), "act.configs"],
    package_dir={"act": "act", "act.configs": "configs"},
    package_data={"act.configs": ["**/*.py", "**/*.txt"], "act.reporting": ["templates/*"]},
    include_package_data=False,
)
