# The extension module. Its sources are in csrc/bindings/python.
from collections.abc import Buffer, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, overload

import numpy as np
from numpy.typing import NDArray

BUILT_WITH_CUDA: bool
FORMAT_VERSION: int
KEYFRAME_INTERVAL: int
DEFAULT_SCALE: int
MAX_SCALE: int
MIN_SPATIAL_AXIS_LENGTH: int
BP_INDEX_HEADER_SIZE: int
MARKER_PREFIX: str
SESSION_PREFIX: str
STEP_COUNT_FILE_NAME: str
STEP_INDEX_FILE_NAME: str
BLOCK_INDEX_FILE_NAME: str
MAX_PACKET_BLOCK_COUNT: int
FINGERPRINTED_BYTES: int
PACKET_VARIABLE: str
FILL_VALUE_ATTRIBUTE: str
MISSING_VALUE_ATTRIBUTE: str
DEFAULT_TIMEOUT_SECONDS: float

type _OptionMap = Mapping[str, str]
type _Attributes = Mapping[str, object] | None
type _Error = tuple[str, bytes] | None  # An exception's type name and its UTF-8 message.

class UnsupportedVersionError(ValueError): ...

class Filter:
    __members__: ClassVar[dict[str, Filter]]
    name: str

# Kernels
def get_supported_isas() -> list[str]: ...
def select_isa(name: str, /) -> None: ...

class LoopOrder:
    __members__: ClassVar[dict[str, LoopOrder]]

def emulate_device(order: LoopOrder | None) -> None: ...
def get_device_counters() -> dict[str, int]: ...
def downsample(values: NDArray[Any], scale: Sequence[int], filter: Filter, /) -> NDArray[Any]: ...
def downsample_into(values: ArrayView, scale: Sequence[int], filter: Filter, output: ArrayView, /) -> None: ...
def compute_inlier_range(field: NDArray[Any], rule: MissingRule, /) -> tuple[float, float]: ...
def inpaint(values: NDArray[np.float64]) -> None: ...
def apply_taps(
    values: NDArray[np.float32], axis: int, source_indices: NDArray[np.int64], weights: NDArray[np.float32], /
) -> NDArray[np.float32]: ...
def compute_upsampling_matrix(length: int, cell_edge: int, /) -> NDArray[np.float32]: ...
def get_filter_support(cell_width: int, filter: Filter, /) -> tuple[int, int]: ...
def is_far_from_range(value: float, low: float, high: float, /) -> bool: ...

# Options and attributes
def check_scale(scale: Sequence[int], /) -> None: ...
def check_options(options: _OptionMap, /) -> None: ...
def resolve_layout(options: _OptionMap, dtype: np.dtype[Any], shape: Sequence[int], /) -> Layout: ...
def is_valid_attribute_name(name: str, /) -> bool: ...

# Frames and run directories
def read_frame_header(data: Buffer, /) -> tuple[int, int, int]: ...  # The sizes of its header and body, and its kind
def split_bundle(bundle: Buffer, /) -> list[bytes]: ...
def list_numbered_entries(directory: Path, prefix: str, /) -> dict[int, Path]: ...
def is_run(path: Path, /) -> bool: ...
def check_run(path: Path, /) -> None: ...
def check_parent_directory(path: Path, /) -> None: ...
def check_replaceable(path: Path, /) -> None: ...

# The index
def compute_fingerprint(header_checksum: int, packets: Buffer, /) -> int: ...
def read_decomposition(
    chunk: Buffer, decompress: Callable[[Buffer], Buffer], /
) -> tuple[Layout, NDArray[np.int64], NDArray[np.int64]]: ...
def read_page_table(chunk: Buffer, /) -> tuple[list[int], list[int]]: ...
def read_page(chunk: Buffer, /) -> NDArray[np.int64]: ...
def find_overlapping_blocks(
    limits: NDArray[np.int64], start: Sequence[int], stop: Sequence[int], /
) -> tuple[list[int], int]: ...

# ADIOS2 engines
def clean_adios2_message(message: str, /) -> str: ...
def get_compact_bp5_parameters() -> dict[str, str]: ...
def get_sst_parameters() -> dict[str, str]: ...
def open_on_interface(interface: str, open_engine: Callable[[], None], /) -> None: ...
def run_relay(backend: object, arguments: Sequence[str], /) -> None: ...

class MissingRule:
    def __init__(self, attributes: Mapping[str, Sequence[float]], /) -> None: ...
    def find_missing(self, values: NDArray[Any]) -> NDArray[np.bool_]: ...

class Layout:
    dtype: np.dtype[Any]
    filter: Filter
    periodic_mask: int
    shape: tuple[int, ...]
    start: tuple[int, ...]
    count: tuple[int, ...]
    scale: tuple[int, ...]
    is_downsampled: bool
    spatial_axes: list[int]
    sample_tile_cells: list[int]
    sketched_fraction: float
    def select_block(self, start: Sequence[int], count: Sequence[int], /) -> Layout: ...
    def get_field_indices(self, start: Sequence[int], count: Sequence[int], /) -> list[int]: ...

class ArrayView:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    @overload
    def __init__(self, array: NDArray[Any], /) -> None: ...
    @overload
    def __init__(self, dlpack_capsule: object, stream: int, /) -> None: ...
    @staticmethod
    def wrap_cuda_pointer(
        owner: object,
        address: int,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        byte_strides: Sequence[int],
        stream: int,
        /,
    ) -> ArrayView: ...

class BlockEncoder:
    def __init__(self, layout: Layout, exact: bool, fill_value: float) -> None: ...
    def encode(self, block: ArrayView, step: int, max_error: float | None, /) -> NDArray[np.uint8]: ...

MAX_BEST_EFFORT_POINTS: int

def parse_thread_count(value: str, /) -> int: ...

class Writer:
    is_closed: bool
    bytes_written: int
    def __init__(self, backend: object, path: Path, options: _OptionMap, error: _Error, /) -> None: ...
    def set_attributes(self, attrs: _Attributes, /) -> None: ...
    def check_can_begin_step(self) -> None: ...
    def begin_step(self, time: float | None, is_lossless: bool, /) -> None: ...
    def get_fill_value(self, name: str, options: _OptionMap, attrs: _Attributes, /) -> float: ...
    def put(
        self,
        name: str,
        block: ArrayView,
        shape: Sequence[int] | None,
        start: Sequence[int] | None,
        is_lossless: bool,
        options: _OptionMap,
        attrs: _Attributes,
        /,
    ) -> None: ...
    def end_step(self, error: _Error, /) -> None: ...
    def close(self, error: _Error, /) -> None: ...

class StepMerger:
    def __init__(self, earlier_times: Sequence[float], /) -> None: ...
    def add_step(self, time: float, /) -> bool: ...
    def finish(self) -> None: ...
    def take_steps(self) -> list[tuple[int | None, int | None]]: ...
    def get_prefix_length(self) -> int: ...

class Packet:
    session_step: int
    variable_step: int
    variable_count: int
    time: float
    name: str
    attributes: str
    size: int
    is_single_record: bool
    header_offset: int
    offset: int
    checksum: int
    @staticmethod
    def find(file: Buffer, start_offset: int, stop_offset: int, /) -> Packet | None: ...

class ByteRange:
    offset: int
    size: int

class IndexedVariable:
    name: str
    variable_step: int
    stored_bytes: int
    decomposition: ByteRange
    summary: ByteRange
    page_table_size: int

class IndexedStep:
    session_step: int
    time: float
    is_parallel: bool
    packets: ByteRange
    fingerprint: int
    attribute_offsets: list[int]
    variables: list[IndexedVariable]
    @staticmethod
    def parse_all(file: Buffer, /) -> tuple[list[IndexedStep], int]: ...

class StepSummary:
    block_count: int
    checksum: int
    steps_since_keyframe: int
    has_coarse_fields: bool
    has_full_values: bool
    has_lossless_blocks: bool
    has_masked_values: bool
    has_unmeasured_fields: bool
    is_denoisable: bool
    reports_error: bool
    error_bound: float | None
    section_sizes: dict[str, int]
    valid_ranges: dict[int, tuple[float, float]]
    generator_ranges: dict[int, tuple[float, float]]
    field_error_bounds: dict[int, float | None]
    field_targets: dict[int, tuple[float | None, float | None, float | None]]
    field_errors: dict[int, list[float]]  # The number of measured points, and then root mean squares
    @staticmethod
    def from_record(record: Record, rule: MissingRule, /) -> StepSummary: ...
    @staticmethod
    def parse(chunk: Buffer, /) -> StepSummary: ...
    def merge(self, other: StepSummary, /) -> None: ...
    def resolve_generator_ranges(self) -> None: ...
    def get_downsampling_rmse(self, value_count: int, /) -> float: ...

class ErrorSketch:
    field_index: int
    range_width: float
    downsampling_rmse: float
    def get_tiles(self, layout: Layout, /) -> list[tuple[list[int], list[int]]]: ...
    def estimate_error(self, tiles: Sequence[NDArray[Any]], /) -> tuple[list[float], int, float, float]: ...

class BlockError:
    valid_count: int
    error_rms: float
    value_rms: float
    gradient_error_rms: float
    gradient_rms: float
    sketched_group: int
    sketched_share: float
    sign_count: int
    def compare_sketch(self, values: NDArray[np.float32], /) -> list[float]: ...

class Record:
    layout: Layout
    steps_since_keyframe: int
    is_repeat: bool
    checksum: int
    version: int
    error_bound: float | None
    field_error_bounds: dict[int, float | None]
    field_targets: dict[int, tuple[float | None, float | None, float | None]]  # psnr, value_range, relative bound
    denoisable_fields: list[int]
    has_coarse_fields: bool
    fill_value: float | None
    has_masked_values: bool
    byte_count: int
    section_sizes: dict[str, int]
    sketched_fraction: float
    def __init__(self, data: Buffer, /) -> None: ...
    @staticmethod
    def open(read_range: Callable[[int, int], Buffer], size: int, /) -> Record: ...
    def verify(self) -> None: ...
    @staticmethod
    def from_operator_block(data: Buffer, block_layout: Layout, /) -> Record: ...
    def read_inlier_ranges(self) -> dict[int, tuple[float, float]]: ...
    def find_valid_ranges(self, rule: MissingRule, /) -> dict[int, tuple[float, float]]: ...
    def count_outliers(self, rule: MissingRule, /) -> dict[int, int]: ...
    def read_measured_errors(self) -> dict[int, BlockError]: ...
    def read_error_sketches(self) -> list[ErrorSketch]: ...

# Decoding
MAX_TILE_GROUP_POINTS: int

class DecodedBlock:
    byte_count: int
    def decode_samples(self, record: Record, /) -> list[tuple[int, list[int], NDArray[np.float64]]]: ...
    def get_values(self) -> NDArray[Any]: ...

class DecodedTileGroup:
    byte_count: int

class BlockDecoder:
    byte_count: int

class TileGroupDecoder:
    byte_count: int
    def __init__(self, field_index: int, group: int, keeps_innovation: bool, /) -> None: ...

class FieldPart:
    has_cell_means: bool
    constant: float | None
    def __init__(self, block: DecodedBlock, field_index: int, tile_group: DecodedTileGroup | None) -> None: ...
    def add_cell_means(
        self,
        first_cell: Sequence[int],
        sums: NDArray[np.float64],
        weights: NDArray[np.float64],
        rule: MissingRule,
        include_outliers: bool,
    ) -> None: ...

class TileGroup:
    start: list[int]
    shape: list[int]
    cell_edges: list[int]
    means: (
        NDArray[np.float32] | None
    )  # None for a constant block, which has only the attributes up to the next comment.
    corrections: NDArray[np.float32] | None
    value_range: tuple[float, float]
    fill_value: float
    quantiser_step: float
    # A value is offset + unit * (v + |sum_correction| * (end - v)), where v is the upsampled mean within clip_range.
    clip_range: tuple[float, float]
    sum_correction: float
    offset: float
    unit: float
    reduction: int
    uses_dct: bool
    innovation: NDArray[np.float32] | None  # Upsampled on each access.
    @staticmethod
    def from_part(part: FieldPart, /) -> TileGroup | None: ...
    def read_values(self) -> NDArray[Any]: ...
    def read_exact_values(self) -> tuple[NDArray[np.bool_], NDArray[Any]] | None: ...

def get_tile_group_boundaries(shape: Sequence[int], /) -> list[list[int]]: ...
def find_tile_groups(record: Record, field: int, start: Sequence[int], shape: Sequence[int], /) -> list[int] | None: ...
def is_tiled(record: Record, /) -> bool: ...
def needs_block_history(record: Record, /) -> bool: ...
def decode_records(
    tasks: Sequence[tuple[BlockDecoder | TileGroupDecoder, Record, bool]], thread_count: int, /
) -> list[DecodedBlock | DecodedTileGroup | None]: ...
def write_parts(parts: Sequence[FieldPart], start: Sequence[int], out: NDArray[Any], thread_count: int, /) -> None: ...
