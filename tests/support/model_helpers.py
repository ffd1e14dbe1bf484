"""Small untrained generators."""

from insitu_sr.models.base import ModelConfig
from insitu_sr.models.serialization import build_generator

CONTINUOUS_OPTIONS = {"width": 6, "blocks": 1, "hidden": 8}
FIXED_SCALE_OPTIONS = {"srcnn": {"width": 16}, "edsr": {"width": 6, "blocks": 1}}


def build_tiny_model(arch, ndim):
    return build_generator(ModelConfig(arch, (4,) * ndim, "mean", FIXED_SCALE_OPTIONS.get(arch, CONTINUOUS_OPTIONS)))
