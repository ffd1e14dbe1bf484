"""Writes and reads with `max_error` on one core, beside the peer compressors at the same bound.

    python benchmarks/bound.py SERIES [SERIES ...]

Our times cover a complete write or read, from opening to closing. SZ3 is timed in memory, one
step at a time. The gain is the best peer's bytes divided by ours, with both in a BP5 file.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from peers import RateDistortionCurves, compress_sz3, list_peers
from timing import load_series, measure_medians, read_run, use_one_core, write_run

from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.geometry import Array

RELATIVE_BOUNDS = (1e-2, 1e-3, 1e-4)  # Fractions of the range of the full series.
COLUMNS = "series | bound | max error / bound | ratio | best peer | gain | write, GB/s | speedup | read, GB/s | speedup"


def measure_bound(series: Array, bound: float, directory: Path) -> list[str]:
    """Return the table row for `series` at the absolute error `bound`, with the run written in `directory`."""
    run_path = directory / "run.bp"
    compressed_steps = [compress_sz3(values, bound) for values in series]
    write_times = measure_medians(
        partial(write_run, run_path, series, max_error=bound),
        lambda: [compress_sz3(values, bound) for values in series],
        round_count=5,
    )
    read_times = measure_medians(
        partial(read_run, run_path),
        lambda: np.stack([decompress() for _, decompress in compressed_steps]),
        round_count=3,
    )
    max_error = np.abs(np.subtract(read_run(run_path), series, dtype=np.float64)).max()
    curves = RateDistortionCurves(series)
    peers = list_peers(series.shape[1:], has_bound=True)
    peer_bytes, peer_name = min((curves.measure_peer(peer, bound)[0], peer.name) for peer in peers)
    stored_bytes = get_disk_bytes(run_path)
    speeds = [
        f"{series.nbytes / seconds / 1e9:.2f} | {peer_seconds / seconds:.1f}×"
        for seconds, peer_seconds in (write_times, read_times)
    ]
    ratio = series.nbytes / stored_bytes
    return [f"{max_error / bound:.4f}", f"{ratio:.1f}", peer_name, f"{peer_bytes / stored_bytes:.2f}", *speeds]


def main() -> None:
    use_one_core()
    print(COLUMNS)
    for path in map(Path, sys.argv[1:]):
        series = load_series(path)
        for relative_bound in RELATIVE_BOUNDS:
            with tempfile.TemporaryDirectory() as directory:
                row = measure_bound(series, relative_bound * float(np.ptp(series)), Path(directory))
            print(" | ".join([path.stem, f"{relative_bound:.0e}", *row]), flush=True)


if __name__ == "__main__":
    main()
