"""`info`: a run's contents, size and estimated error. It never starts a fit."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from insitu_sr import _core
from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.progress import Progress
from insitu_sr.models.spline import Spline
from insitu_sr.reader.estimation.error_estimate import estimate_error
from insitu_sr.reader.upscaler_loading import create_reconstructor
from insitu_sr.storage.discovery import open_run
from insitu_sr.storage.measured_error import read_measured_error
from insitu_sr.storage.stored_run import StoredVariable
from insitu_sr.training.model_cache import get_fit_path

WORST_STEP_COUNT = 3
MAX_VERIFIED_BYTES = 16 << 20
MAX_VERIFIED_BLOCK_COUNT = 64  # In one step of one variable.


def summarize_run(path: Path, session: int | None, progress: Progress) -> dict[str, Any]:
    """Return what `info --json` prints for the run `path` as of `session`, and report to `progress`.

    The run's ratio counts every byte in its directory. A variable's `bytes` count only its records.
    The checksums of the records are read only in a small run, for which `is_verified` is true.
    """
    with closing(open_run(path, session)) as run:
        readable = {name: variable for name, variable in run.variables.items() if variable.is_readable}
        stored_bytes = get_disk_bytes(path)
        full_bytes = sum(variable.full_bytes for variable in readable.values())
        is_verified = stored_bytes <= MAX_VERIFIED_BYTES and all(map(_has_few_blocks, readable.values()))
        variables = {name: _summarize_variable(variable, is_verified, progress) for name, variable in readable.items()}
        return {
            "format": _core.FORMAT_VERSION,
            "steps": len(run.times),
            "first_time": float(run.times[0]),
            "last_time": float(run.times[-1]),
            "lost_steps": run.lost_steps if is_verified else run.known_lost_steps,
            "is_verified": is_verified,
            "sessions": run.session_count,
            "hidden_steps": run.hidden_steps,
            "bytes": stored_bytes,
            "other_bytes": stored_bytes - sum(variable["bytes"] for variable in variables.values()),
            "full_bytes": full_bytes,
            "ratio": full_bytes / stored_bytes,
            "attributes": run.attrs,
            "variables": variables,
        }


def _has_few_blocks(variable: StoredVariable) -> bool:
    return all(summary.block_count <= MAX_VERIFIED_BLOCK_COUNT for _, summary in variable.iter_summaries())


def _summarize_variable(variable: StoredVariable, is_verified: bool, progress: Progress) -> dict[str, Any]:
    layout = variable.layout
    stored_bytes = variable.get_stored_bytes()
    has_cached_fit = layout.is_downsampled and get_fit_path(variable).exists()
    reconstructor = create_reconstructor(variable, None if has_cached_fit else Spline(), progress, None)
    measured = read_measured_error(variable, range(len(variable)))
    summaries = dict(variable.iter_summaries())
    section_sizes: Counter[str] = Counter()
    for summary in summaries.values():
        section_sizes.update(summary.section_sizes)
    value_count = math.prod(layout.shape)
    rmse_by_step = {
        step: rmse for step, summary in summaries.items() if (rmse := summary.get_downsampling_rmse(value_count))
    }
    worst_steps = sorted(rmse_by_step, key=rmse_by_step.__getitem__, reverse=True)[:WORST_STEP_COUNT]
    return {
        "shape": layout.shape,
        "dtype": layout.dtype.name,
        "steps": len(variable),
        "lost_steps": variable.lost_steps if is_verified else variable.known_lost_steps,
        "scale": layout.scale,
        "filter": layout.filter.name,
        "periodic": [axis for axis in range(len(layout.shape)) if layout.periodic_mask >> axis & 1],
        "max_error": variable.get_max_bound(range(len(variable))),
        **_find_targets(summaries.values()),
        "has_coarse_fields": variable.has_coarse_fields,
        "bytes": stored_bytes,
        "bytes_by_part": _apportion_bytes(stored_bytes, section_sizes),
        "full_bytes": variable.full_bytes,
        **estimate_error(reconstructor, range(len(variable)), progress).to_attributes(),
        **(measured.summarize() | {"step_psnr": measured.psnr.tolist()} if measured else {}),
        "worst_steps": [{"step": step, "downsampling_rmse": rmse_by_step[step]} for step in worst_steps],
        "attributes": variable.attrs,
    }


def _find_targets(summaries: Iterable[_core.StepSummary]) -> dict[str, float | None]:
    """Return the lowest PSNR target and the largest relative bound in `summaries`."""
    targets = {target for summary in summaries for target in summary.field_targets.values()}
    return {
        "psnr": min((psnr for psnr, _, _ in targets if psnr), default=None),
        "max_relative_error": max((bound for _, _, bound in targets if bound), default=None),
    }


def _apportion_bytes(stored_bytes: int, section_sizes: Counter[str]) -> dict[str, int]:
    """Divide `stored_bytes` among the sections and the headers.

    `section_sizes` are measured before zstd, so the sections that it compresses are scaled to the remaining bytes.
    """
    sizes = section_sizes.copy()
    uncompressed_sizes = {name: sizes.pop(name, 0) for name in ("exact", "lossless")}
    compression_factor = min(max(stored_bytes - sizes.total(), 0) / max(sum(uncompressed_sizes.values()), 1), 1)
    sizes.update({name: round(size * compression_factor) for name, size in uncompressed_sizes.items()})
    sizes["coarse"] += sizes.pop("exact")
    return dict(+sizes) | {"headers": max(stored_bytes - sizes.total(), 0)}
