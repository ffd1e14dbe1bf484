import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import DOWNSAMPLED
from synthetic_data import compute_piecewise_constant_rmse, compute_rms, generate_waves

from insitu_sr import _core, downsample
from insitu_sr.core.geometry import Box
from insitu_sr.core.options import Options


def encode_series(series, **options):
    layout = _core.resolve_layout(Options(**DOWNSAMPLED | options).to_option_map(), series.dtype, series.shape[1:])
    encoder = _core.BlockEncoder(layout, options.get("exact", False), np.nan)
    return [bytes(encoder.encode(_core.ArrayView(values), step, None)) for step, values in enumerate(series)]


def decode_blocks(records):
    decoder = _core.BlockDecoder()
    for record in map(_core.Record, records):
        yield record, *_core.decode_records([(decoder, record, True)], 1)


def decode_records(records):
    volumes = []
    for record, block in decode_blocks(records):
        cells = [-(-n // s) for n, s in zip(record.layout.shape, record.layout.scale, strict=True)]
        sums, weights = np.zeros(cells), np.zeros(cells)
        _core.FieldPart(block, 0, None).add_cell_means([0] * len(cells), sums, weights, _core.MissingRule({}), False)
        volumes.append(sums / weights)
    return np.stack(volumes)


def decode_samples(records):
    return [block.decode_samples(record) for record, block in decode_blocks(records)]


def append_checksum(body):
    return body + zlib.crc32(body).to_bytes(4, "little")


@given(st.lists(st.integers(12, 90), min_size=1, max_size=3), st.integers(2, 6), st.integers(0, 99))
def test_quantisation_error_is_below_downsampling_error(shape, scale, seed):
    series = generate_waves(3, shape, seed, sharpness=2) + np.random.default_rng(seed).normal(0, 0.1, (3, *shape))
    coarse = np.stack([downsample(values, scale) for values in series])
    assert compute_rms(
        decode_records(encode_series(series, scale=scale)) - coarse
    ) < 0.7 * compute_piecewise_constant_rmse(series, [scale] * len(shape))


def test_smooth_field_has_small_quantisation_error():
    ramp = np.add.outer(np.arange(200.0), np.arange(300.0))[None] * np.arange(1, 5)[:, None, None]
    error = decode_records(encode_series(ramp)) - downsample(ramp, (1, 4, 4))
    assert compute_rms(error) < 1e-4 * np.ptp(ramp)


def test_one_ulp_range_survives_large_scale():
    series = np.full((2, 126, 126, 126), 0.1, np.float32)
    series[:, 5, 5, 5] = np.nextafter(series.max(), np.float32(1))
    np.testing.assert_allclose(decode_records(encode_series(series, scale=63)), series.min(), rtol=2e-7)


def test_keyframe_every_32_steps_decodes_independently():
    records = encode_series(generate_waves(70, (40, 40)))
    assert [_core.Record(record).steps_since_keyframe for record in records] == [step % 32 for step in range(70)]
    np.testing.assert_array_equal(decode_records(records[32:]), decode_records(records)[32:])
    with pytest.raises(ValueError, match="the step that predicts it is missing"):
        decode_records([records[0], records[2]])


def test_temporal_prediction_reduces_bytes():
    sizes = [
        _core.Record(r).section_sizes["coarse"] for r in encode_series(generate_waves(12, (64, 64, 64), sharpness=1))
    ]
    assert np.mean(sizes[4:]) < 0.8 * sizes[0]


def test_error_scales_with_field_magnitude():
    factors = 10.0 ** np.array([0, 1, 4, 12, 12, 3, -9, -9])
    series = generate_waves(8, (48, 48), dtype=np.float64, sharpness=1) * factors[:, None, None]
    errors = (decode_records(encode_series(series)) - downsample(series, (1, 4, 4))) / factors[:, None, None]
    assert max(map(compute_rms, errors)) < 2.5 * compute_rms(errors[0])


def test_instruction_sets_decode_identical_bits(isa):
    series = generate_waves(6, (70, 36, 132), sharpness=2)
    records = encode_series(series)
    expected = decode_records(records), decode_samples(records)[0][0][2]
    _core.select_isa("portable")
    np.testing.assert_array_equal(expected[0], decode_records(records))
    np.testing.assert_array_equal(expected[1], decode_samples(records)[0][0][2])


def test_samples_are_accurate_and_never_repeat():
    series = generate_waves(8, (96, 96, 96), sharpness=3)
    sample_starts = set()
    for values, samples in zip(series, decode_samples(encode_series(series)), strict=True):
        assert samples
        for _, start, sample in samples:
            assert compute_rms(sample - values[Box.from_extent(start, sample.shape).slices]) < 0.2
            assert tuple(start) not in sample_starts
            sample_starts.add(tuple(start))


def test_crc32_detects_every_changed_byte():
    (record,) = encode_series(generate_waves(1, (24, 24)))
    assert append_checksum(record[:-4]) == record
    for index in range(len(record)):
        with pytest.raises(ValueError, match="checksum"):
            _core.Record(record[:index] + bytes([record[index] ^ 4]) + record[index + 1 :])


def test_unknown_sections_are_skipped_only_if_optional():
    (record,) = encode_series(generate_waves(1, (24, 24)))
    np.testing.assert_array_equal(
        decode_records([append_checksum(record[:-4] + b"\xc8\x02hi")]), decode_records([record])
    )
    with pytest.raises(ValueError, match="upgrade insitu-sr"):
        _core.Record(append_checksum(record[:-4] + b"\x7f\x02hi"))
    with pytest.raises(ValueError, match="format version 7"):
        _core.Record(append_checksum(b"\x07" + record[1:-4]))


def test_truncated_record_with_valid_checksum_is_rejected():
    (record,) = encode_series(generate_waves(1, (24, 24)))
    sizes = _core.Record(record).section_sizes
    assert not sizes["samples"]
    for length in set(range(len(record) - 4)) - {len(record) - 4 - 2 - sizes["audit"]}:  # the error sketch is optional
        with pytest.raises(ValueError, match="corrupt record"):
            decode_records([append_checksum(record[:length])])
