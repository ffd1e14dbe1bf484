"""The peer compressors SZ3, SPERR and ZFP, and the search for the tolerance that gives a target RMS error.

Results are cached in $INSITU_SR_PEER_CACHE, by default ~/.cache/insitu-sr-peers.
"""

import hashlib
import io
import json
import math
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import zfpy
from pysz import sz, szConfig, szErrorBoundMode

from insitu_sr.adios.bp_writer import BpWriter
from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.geometry import Array, Shape

type Compressed = tuple[int, Callable[[], Array]]  # The byte count, and a function that decompresses.

CACHE_DIRECTORY = Path(os.environ.get("INSITU_SR_PEER_CACHE", "~/.cache/insitu-sr-peers")).expanduser().absolute()
CODE_IDENTITY = [Path(__file__).read_text(), *map(version, ("adios2", "hdf5plugin", "pysz", "zfpy"))]
MAX_SEARCH_STEPS = 24
MAX_BISECTION_STEPS = 16
MAX_BRACKET_RATIO = 1.2


def compress_sz3(values: Array, tolerance: float) -> Compressed:
    """Compress `values` with SZ3, at the absolute error bound `tolerance`."""
    config = szConfig()
    config.errorBoundMode = szErrorBoundMode.ABS
    config.absErrorBound = tolerance
    data = sz.compress(values, config)[0]
    return data.size, lambda: sz.decompress(data, values.dtype.type, values.shape)[0]


def compress_zfp(values: Array, tolerance: float) -> Compressed:
    """Compress `values` with ZFP, at the absolute error bound `tolerance`."""
    data = zfpy.compress_numpy(values, tolerance=tolerance)
    return len(data), lambda: zfpy.decompress_numpy(data)


def _apply_sperr_filter(values: Array, **mode: Any) -> Compressed:
    """`swap` passes the axes in SPERR's order. Without it, a non-cubic block takes several times the bytes."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", rdcc_nbytes=0) as file:
        filter = hdf5plugin.Sperr(swap=True, **mode)
        size = file.create_dataset("values", data=values, chunks=values.shape, compression=filter).id.get_storage_size()
    return size, lambda: h5py.File(buffer)["values"][()]


def compress_sperr(values: Array, tolerance: float) -> Compressed:
    """Compress `values` to the RMS error `tolerance` in SPERR's PSNR mode, which is its fastest and smallest."""
    psnr = 20 * math.log10(max(float(np.ptp(values)) / tolerance, 2))
    return _apply_sperr_filter(values, peak_signal_to_noise_ratio=psnr)


def compress_sperr_bounded(values: Array, tolerance: float) -> Compressed:
    """Compress `values` with SPERR, at the absolute error bound `tolerance`."""
    return _apply_sperr_filter(values, absolute=tolerance)


def measure_bp5_bytes(sizes: list[int]) -> int:
    """Return the size of the smallest BP5 file with one step for each payload size in `sizes`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "peer.bp")
        writer = BpWriter(path, {"StripeSize": "1", "StatsLevel": "0", "Profile": "Off"})
        for size in sizes:
            writer.begin_step()
            writer.put("u", np.zeros(size, np.int8), is_local=True)
            writer.end_step()
        writer.close()
        return get_disk_bytes(path)


@dataclass(frozen=True)
class Peer:
    """A compressor, and how it is applied along time."""

    name: str
    compress: Callable[[Array, float], Compressed]
    steps_per_call: int = 1
    codes_differences: bool = False  # From the previous decoded step.

    def run_trial(self, series: Array, tolerance: float) -> tuple[list[int], float]:
        """Return each step's bytes and the RMS error for `series` at `tolerance`. A call's bytes are split equally."""
        sizes: list[int] = []
        squared_error = 0.0
        previous = np.zeros((), series.dtype)
        for start in range(0, len(series), self.steps_per_call):
            steps = series[start : start + self.steps_per_call]
            values = np.squeeze(steps)
            size, decompress = self.compress(np.ascontiguousarray(values - previous), tolerance)
            decoded = decompress() + previous
            if self.codes_differences:
                previous = decoded
            sizes += [max(size // len(steps), 1)] * len(steps)
            squared_error += float(np.square(np.subtract(decoded, values, dtype=np.float64)).sum())
        return sizes, math.sqrt(squared_error / series.size)

    def find_tolerance(self, series: Array, rmse: float) -> float:
        """Return, by bisection, about the smallest tolerance at which the RMS error on `series` is at least `rmse`."""
        lower = 0.0
        upper = math.inf
        tolerance = 8 * rmse
        for _ in range(MAX_BISECTION_STEPS):
            if self.run_trial(series, tolerance)[1] < rmse:
                lower = tolerance
            else:
                upper = tolerance
            if upper <= MAX_BRACKET_RATIO * lower:
                break
            tolerance = math.sqrt(lower * upper) if lower and upper < math.inf else 2 * lower or upper / 2
        return upper if upper < math.inf else lower


def list_peers(step_shape: Shape, has_bound: bool = False) -> list[Peer]:
    """Return the peers for steps of `step_shape`. With `has_bound`, every tolerance is a maximum error."""
    sperr = compress_sperr_bounded if has_bound else compress_sperr
    peers = [
        Peer("SZ3", compress_sz3),
        Peer("SZ3, 8 steps", compress_sz3, steps_per_call=8),
        Peer("SPERR", sperr),
        Peer("SPERR on differences", sperr, codes_differences=True),
        Peer("ZFP", compress_zfp),
    ]
    is_planar = sum(length > 1 for length in step_shape) == 2  # SPERR takes at most three axes, including time.
    return [*peers, Peer("SPERR, 16 steps", sperr, steps_per_call=16)] if is_planar else peers


class RateDistortionCurves:
    """Every peer's bytes against its error on `series`, measured on demand."""

    def __init__(self, series: Array) -> None:
        self.value_range = float(np.ptp(series))
        self.peers = list_peers(series.shape[1:])
        self._series = series
        self._identity = [series.shape, series.dtype.str, hashlib.sha256(np.ascontiguousarray(series).data).hexdigest()]

    def measure_peer(self, peer: Peer, tolerance: float) -> tuple[int, float]:
        """Return the bytes of `peer` at `tolerance` in a BP5 file, and its RMS error."""
        key = json.dumps([CODE_IDENTITY, self._identity, peer.name, peer.compress.__name__, tolerance])
        path = CACHE_DIRECTORY / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        if not path.exists():
            sizes, rmse = peer.run_trial(self._series, tolerance)
            CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_suffix(f".{os.getpid()}")
            temporary_path.write_text(json.dumps([measure_bp5_bytes(sizes), rmse]))
            temporary_path.replace(path)
        size, rmse = json.loads(path.read_text())
        return size, rmse

    def interpolate_bytes(self, peer: Peer, psnr: float) -> float:
        """Return the bytes of `peer` at `psnr`, by log-log interpolation between two power-of-two tolerances."""
        target_rmse = self.value_range * 10 ** (-psnr / 20)
        tolerance = 2.0 ** round(math.log2(4 * target_rmse))
        size, rmse = self.measure_peer(peer, tolerance)
        is_below_target = rmse <= target_rmse
        for _ in range(MAX_SEARCH_STEPS):
            tolerance *= 2 if is_below_target else 0.5
            next_size, next_rmse = self.measure_peer(peer, tolerance)
            if (next_rmse <= target_rmse) != is_below_target:
                points = sorted([(rmse, size), (next_rmse, next_size)])
                log_errors, log_sizes = np.log(np.maximum(points, [1e-6 * target_rmse, 1])).T
                return math.exp(np.interp(math.log(target_rmse), log_errors, log_sizes))
            size = next_size
            rmse = next_rmse
        return size  # No tolerance reaches the target.

    def find_best_peer(self, psnr: float) -> tuple[str, float]:
        """Return the name and bytes of the peer with the fewest bytes at `psnr`."""
        return min(((peer.name, self.interpolate_bytes(peer, psnr)) for peer in self.peers), key=lambda pair: pair[1])


STEPWISE_PEERS = [Peer("SZ3", compress_sz3), Peer("SPERR", compress_sperr), Peer("ZFP", compress_zfp)]
