"""Calls CMakeLists.txt through scikit-build-core. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    cmake_source_dir=".",
    packages=[*find_packages(include=["insitu_sr", "insitu_sr.*"]), "insitu_sr.examples"],
    package_dir={"insitu_sr": "insitu_sr", "insitu_sr.examples": "examples"},
)
