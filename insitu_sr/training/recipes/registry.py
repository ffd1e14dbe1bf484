"""The training recipe of each architecture in `models/registry.py`."""

from typing import Any

from insitu_sr.models.registry import check_architecture
from insitu_sr.training.loop import Recipe
from insitu_sr.training.recipes.adversarial import DoubleUNetRecipe, SsrTvdRecipe
from insitu_sr.training.recipes.compact import CompactRecipe
from insitu_sr.training.recipes.continuous import ContinuousRecipe
from insitu_sr.training.recipes.regression import EdsrRecipe, SrcnnRecipe, SrResNetRecipe

RECIPES: dict[str, type[Recipe]] = {
    "compact": CompactRecipe,
    "doubleunet": DoubleUNetRecipe,
    "ssr-tvd": SsrTvdRecipe,
    "srresnet": SrResNetRecipe,
    "ow-slr": ContinuousRecipe,
    "liif": ContinuousRecipe,
    "srcnn": SrcnnRecipe,
    "edsr": EdsrRecipe,
}


def get_recipe_class(arch: str) -> Any:
    """Return the `Recipe` subclass of the architecture `arch`."""
    check_architecture(arch)
    return RECIPES[arch]
