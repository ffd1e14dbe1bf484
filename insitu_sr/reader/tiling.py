"""Processes a field in tiles, which bounds the memory and distributes the work among threads."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from insitu_sr.core.geometry import Array, Box, Grid, Shape
from insitu_sr.models.protocols import Restored, StepWindow, Upscaler
from insitu_sr.parallel.thread_pool import parallel_map

TILE_CELLS = 1 << 15  # The coarse cells in one tile, so that a network's memory does not grow with the grid.
REGION_CELLS = 1 << 21  # The coarse cells that are assembled at once, apart from the halo.

type Store = Callable[[Restored, Any], None]  # Writes restored values to an array or a tensor.


def store_in_array(restored: Restored, out: Array) -> None:
    """The `Store` that writes `restored` to the NumPy array `out`."""
    restored.store(out)


def get_tile_edge(ndim: int, cell_count: int | None = None) -> int:
    """Return the edge of a cube with `ndim` axes and about `cell_count` cells, by default TILE_CELLS."""
    return round(math.pow(cell_count or TILE_CELLS, 1 / ndim))


def get_even_tile_shape(shape: Shape, max_edge: int) -> list[int]:
    """Return the smallest tile shape that covers `shape` with as few tiles as an edge of `max_edge` does."""
    return [-(-length // -(-length // max_edge)) for length in shape]


def find_regions(upscaler: Upscaler, grid: Grid, cells: Box) -> list[Box]:
    """Return the boxes of cells whose input to `upscaler` is assembled at once, and which cover `cells` of `grid`.

    A network with no receptive radius normalises by its whole input, so its regions are fixed on the grid.
    """
    tiled_cells = cells if upscaler.receptive_radius else Box.from_shape(grid.coarse_shape)
    region_shape = get_even_tile_shape(tiled_cells.shape, get_tile_edge(grid.ndim, REGION_CELLS))
    return list(tiled_cells.iter_tiles(region_shape, cells))


def upscale_field(
    upscaler: Upscaler,
    window: StepWindow,
    grid: Grid,
    points: Box,
    out: Any,
    tiled_points: Box | None = None,
    store: Store = store_in_array,
    edge: int = 0,
) -> None:
    """Apply `upscaler` to `window` on `grid`, and write the result at `points` to `out` with `store`.

    The tiles divide `tiled_points`, by default `points`. Each tile that overlaps `points` is computed completely.
    One that runs out of memory is retried serially in smaller tiles, of at most `edge` cells on each axis.
    """
    tiled_points = tiled_points or points

    def upscale_tile(tile: Box) -> None:
        tile_points = grid.get_point_box(tile) & tiled_points
        overlap = tile_points & points
        tile_out = out[overlap.get_slices_in(points)]
        try:
            restored = upscaler.restore_box(window, grid, tile_points)
            store(restored if overlap == tile_points else _select_points(restored, overlap, tile_points), tile_out)
            return
        except MemoryError:
            if tile.size == 1:
                raise
        # The retry is outside the handler, whose traceback would keep the failed tile's memory alive.
        upscale_field(upscaler, window, grid, overlap, tile_out, tile_points, store, -(-max(tile.shape) // 2))

    cells = grid.get_cell_box(tiled_points)
    tile_shape = get_even_tile_shape(cells.shape, edge or get_tile_edge(grid.ndim, upscaler.max_tile_cells))
    tiles = list(cells.iter_tiles(tile_shape, grid.get_cell_box(points)))
    if upscaler.supports_threads and not edge:
        parallel_map(upscale_tile, tiles)
    else:
        for tile in tiles:
            upscale_tile(tile)


def _select_points(restored: Any, points: Box, restored_points: Box) -> Any:
    """`restored` is a Scaled or a ScaledTensor that covers `restored_points`."""
    return replace(restored, values=restored.values[points.get_slices_in(restored_points)])
