"""Passes a clip through the real writer and reader, for the denoiser's training data."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import insitu_sr
from insitu_sr.core.geometry import Array, Box
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.stored_run import StoredRun


class CodedClip(NamedTuple):
    """Each step's `decoded` values and its innovation, in the field's units, as [step, *grid]."""

    decoded: Array
    innovations: Array
    headers: Array  # [step, (quantiser step, reduction, 1 for the DCT)]


def encode_and_decode(series: Array, psnr: float, effort: str, keyframe_interval: int) -> CodedClip | None:
    """Write `series` [step, *grid] with the writer's options `psnr`, `effort` and `keyframe_interval`, and decode it.

    Return None unless the quality codec codes each step as one tile group.
    """
    box = Box.from_shape(series.shape[1:])
    scale = [min(length, 4) for length in box.shape]
    clip = CodedClip(
        np.empty(series.shape, series.dtype), np.zeros(series.shape, np.float32), np.empty((len(series), 3))
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "clip.bp")
        with insitu_sr.Writer(
            path, psnr=psnr, scale=scale, effort=effort, keyframe_interval=keyframe_interval
        ) as writer:
            for values in series:
                with writer.step():
                    writer.put("u", values)
        decoded_series = DecodedSeries(StoredRun.open(path).variables["u"])
        decoded_series.keeps_innovations = True
        for step in range(len(series)):
            groups = [group for _, group in decoded_series.find_tile_groups(step, 0, box)]
            if len(groups) != 1 or not (group := groups[0]).quantiser_step:
                return None
            clip.decoded[step] = group.read_values()
            if (innovation := group.innovation) is not None:
                clip.innovations[step] = group.unit * innovation
            clip.headers[step] = group.quantiser_step, group.reduction, group.uses_dct
    return clip
