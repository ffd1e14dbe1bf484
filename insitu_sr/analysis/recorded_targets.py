"""The PSNR and the relative bound that the writer recorded for each component of a step."""

from dataclasses import dataclass

from insitu_sr import _core
from insitu_sr.storage.stored_run import StoredVariable


@dataclass(frozen=True)
class RecordedTarget:
    """What holds for all lossy blocks of one component. None means that nothing does."""

    psnr: float | None = None
    value_range: float | None = None  # that `psnr` refers to, instead of the step's own
    relative_bound: float | None = None


def read_recorded_targets(stored: StoredVariable, index: int) -> dict[int, RecordedTarget]:
    """Return the target of each lossy component of `stored` at step `index`, which is the weakest of its blocks'."""
    block_targets: dict[int, list[RecordedTarget]] = {}
    for record in stored.read_records(index).values():
        bounds = record.field_error_bounds
        for component, target in record.field_targets.items():
            if bounds[component] != 0:
                block_targets.setdefault(component, []).append(RecordedTarget(*target))
    return {component: _join_targets(targets) for component, targets in block_targets.items()}


def _join_targets(targets: list[RecordedTarget]) -> RecordedTarget:
    psnrs = [target.psnr for target in targets if target.psnr is not None]
    bounds = [target.relative_bound for target in targets if target.relative_bound is not None]
    return RecordedTarget(
        min(psnrs) if len(psnrs) == len(targets) else None,
        targets[0].value_range,
        max(bounds) if len(bounds) == len(targets) else None,
    )


def get_previous_range(stored: StoredVariable, index: int, component: int) -> float | None:
    """Return the earlier global range of `component` that may stand in for its range at step `index` of `stored`.

    Return None if each block used its own range, as a block that covers the grid does, and as the plugin does.
    """
    blocks = [box.select_axes(stored.layout.spatial_axes).shape for box in stored.read_records(index)]
    if all(shape == stored.grid.shape for shape in blocks) or not _core.is_run(stored.path):
        return None
    max_range = 0.0
    for step in range(index - 1, -1, -1):
        if stored.is_lost(step):
            break
        low, high = stored.get_valid_ranges(step).get(component, (0.0, 0.0))
        max_range = max(max_range, high - low)
        if component in read_recorded_targets(stored, step):  # A lossless step may leave an older range in force.
            break
    return max_range
