// The FieldSource for GPU memory. Each thread reduces one coarse cell with the code of cell_statistics.hpp.
#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/field_source.hpp"
#include "kernels/cuda/launch.cuh"

namespace insitu {
namespace {

constexpr int kWarpSize = 32;

// A block and its coarse grid, with the axes sorted by stride.
template <class T>
struct CellGrid {
  View<const T> block;
  Axes axes;
  Filter filter;
  View<T> means;
  Extent first_cell;
  T weight;

  CellGrid(View<const T> unsorted_block, const Axes& unsorted_axes, Filter filter, View<T> unsorted_means)
      : block(unsorted_block), axes(unsorted_axes), filter(filter), means(unsorted_means) {
    sort_axes_by_stride(block, axes, means);
    first_cell = get_first_cell(axes, filter);
    weight = get_point_weight<T>(axes);
  }

  __device__ Box get_cell_box(Index i, Index j, Index k) const {
    return get_partial_cell_box(axes, filter, first_cell, i, j, k);
  }
};

struct AlwaysValid {
  template <class T>
  constexpr bool operator()(T) const {
    return true;
  }
};

// Queues the computation of grid.means from the values for which is_valid(value) holds.
template <class T, class Predicate>
void launch_cell_means(const DeviceContext& context, CellGrid<T> grid, Predicate is_valid) {
  launch_for_each(context, grid.means.extent, [=] __device__(Index i, Index j, Index k) {
    const View<const T> cell = grid.block.get_subview(grid.get_cell_box(i, j, k));
    grid.means(i, j, k) = accumulate_cell(cell, grid.weight, is_valid).get_mean(grid.weight);
  });
}

// The range and mean of the valid values, and the range of the bit patterns of the masked values.
template <class T>
struct Totals {
  T low = Accumulator<T>::kInfinity;
  T high = -Accumulator<T>::kInfinity;
  BitPattern<T> min_pattern = ~BitPattern<T>(0);
  BitPattern<T> max_pattern = 0;
  double weighted_sum = 0;  // Each value's weight is the inverse of the block's volume, so it cannot overflow.
  Index valid_count = 0;
  bool has_constant_cell = false;

  // Merges with `other`. It is operator+ so that cub::BlockReduce::Sum applies it.
  constexpr Totals operator+(const Totals& other) const {
    return {std::min(low, other.low),
            std::max(high, other.high),
            std::min(min_pattern, other.min_pattern),
            std::max(max_pattern, other.max_pattern),
            weighted_sum + other.weighted_sum,
            valid_count + other.valid_count,
            has_constant_cell || other.has_constant_cell};
  }
};

// Writes grid.means, `is_constant`, the mask, and one entry of `thread_block_totals` for each thread block.
// `bit_stride` gives the stride in bits of each axis of grid.block in `mask_words`.
template <class T>
__global__ void __launch_bounds__(kThreadsPerBlock)
    compute_cell_statistics(CellGrid<T> grid, ValidFilter<T> is_valid, std::uint8_t* is_constant,
                            AtomicWord* mask_words, Extent bit_stride, Totals<T>* thread_block_totals) {
  Totals<T> totals;
  const double weight = 1.0 / get_volume(grid.block.extent);
  for_each_thread_index(grid.means.extent, [&](Index i, Index j, Index k) {
    const Box cell_box = grid.get_cell_box(i, j, k);
    const Accumulator<T> cell = accumulate_cell(grid.block.get_subview(cell_box), grid.weight, is_valid);
    T& mean = grid.means(i, j, k);
    mean = cell.get_mean(grid.weight);
    is_constant[&mean - grid.means.data] = cell.is_constant();
    totals = totals + Totals<T>{.low = cell.low,
                                .high = cell.high,
                                .weighted_sum = cell.count > 0 ? cell.get_mean(grid.weight) * (cell.count * weight) : 0,
                                .valid_count = Index(cell.count),
                                .has_constant_cell = cell.is_constant()};
    if (cell.count == get_volume(get_extent(cell_box))) return;
    for_each_index(cell_box, [&](Index z, Index y, Index x) {
      const T& value = grid.block(z, y, x);
      if (is_valid(value)) return;
      const Index bit = z * bit_stride[0] + y * bit_stride[1] + x * bit_stride[2];
      atomicOr(mask_words + bit / Bitmask::kWordBits, AtomicWord(1) << bit % Bitmask::kWordBits);
      const auto pattern = std::bit_cast<BitPattern<T>>(value);
      totals = totals + Totals<T>{.min_pattern = pattern, .max_pattern = pattern};
    });
  });
  using BlockReduce = cub::BlockReduce<Totals<T>, kThreadsPerBlock>;
  __shared__ typename BlockReduce::TempStorage storage;
  totals = BlockReduce(storage).Sum(totals);
  if (threadIdx.x == 0) thread_block_totals[blockIdx.x] = totals;
}

template <class T>
__global__ void __launch_bounds__(kThreadsPerBlock)
    mark_occupied_bins(View<const T> block, ValidFilter<T> is_valid, OctaveBins<T> bins, std::uint32_t* occupied_bins) {
  std::uint32_t bits = 0;
  for_each_thread_index(block.extent, [&](Index i, Index j, Index k) {
    const T value = block(i, j, k);
    bits |= std::uint32_t(is_valid(value)) << bins.get_bin(value);
  });
  for (int lane_mask = kWarpSize / 2; lane_mask; lane_mask /= 2) bits |= __shfl_xor_sync(~0u, bits, lane_mask);
  if (threadIdx.x % kWarpSize == 0) atomicOr(occupied_bins, bits);
}

// `sums` has sketch.sum_count entries, and then one for the point count.
template <class T>
__global__ void __launch_bounds__(kThreadsPerBlock)
    sketch_tiles(CountSketch<T> sketch, View<const T> block, const Box* tiles, Index tile_count, AtomicWord* sums,
                 double* gradient_energy) {
  constexpr Index kSegmentLength = CountSketch<T>::kSegmentLength;
  for (Index tile_index = blockIdx.y; tile_index < tile_count; tile_index += gridDim.y) {
    const View<const T> tile = block.get_subview(tiles[tile_index]);
    const CountSketch<T> tile_sketch = sketch.make_tile_sketch(tile_index);
    const Extent segment_counts{tile.extent[0], tile.extent[1], ceil_div(tile.extent[2], kSegmentLength)};
    for_each_thread_index(segment_counts, [&](Index i, Index j, Index segment_index) {
      const auto segment = tile_sketch.compute_segment(tile, i, j, segment_index * kSegmentLength);
      atomicAdd(sums + segment.sum_index, AtomicWord(std::int64_t(segment.sum)));
      atomicAdd(sums + sketch.sum_count, AtomicWord(segment.point_count));
      if (segment.gradient_energy) atomicAdd(gradient_energy, double(segment.gradient_energy));
    });
  }
}

// Copies `view` to `out` in C order. It copies slabs, so that it needs no GPU buffer of the size of the block.
template <class T>
void download_view(Device device, View<const T> view, std::vector<T>& out) {
  constexpr Index kMaxSlabValues = 1 << 22;
  const Index planes_per_slab = std::max<Index>(kMaxSlabValues / (view.extent[1] * view.extent[2]), 1);
  std::vector<T> slab;
  out.clear();
  out.reserve(get_volume(view.extent));
  for (Index first_plane = 0; first_plane < view.extent[0]; first_plane += planes_per_slab) {
    Box slab_box = make_box(view.extent);
    slab_box[0] = slab_box[0] & Span{first_plane, first_plane + planes_per_slab};
    DeviceContext context(device);
    const View<const T> source = view.get_subview(slab_box);
    const Index value_count = get_volume(source.extent);
    const auto destination = View<T>::make_contiguous(context.allocate_scratch<T>(value_count), source.extent);
    launch_for_each(context, source.extent,
                    [=] __device__(Index i, Index j, Index k) { destination(i, j, k) = source(i, j, k); });
    context.download_values(destination.data, value_count, slab);
    out.insert(out.end(), slab.begin(), slab.end());
  }
}

template <class T>
std::vector<T> download_lines(Device device, const T* data, std::span<const Index> starts, Index length, Index stride) {
  DeviceContext context(device);
  const Index* device_starts = context.upload_values(starts);
  T* device_values = context.allocate_scratch<T>(starts.size() * length);
  launch_for_each(context, {1, Index(starts.size()), length}, [=] __device__(Index, Index line, Index k) {
    device_values[line * length + k] = data[device_starts[line] + k * stride];
  });
  std::vector<T> values;
  context.download_values(device_values, starts.size() * length, values);
  return values;
}

template <class T>
class CudaFieldSource : public FieldSource<T> {
 public:
  CudaFieldSource(View<const T> view, const Axes& axes, Device device) : FieldSource<T>(view, axes, device) {}
  using FieldSource<T>::view;
  using FieldSource<T>::axes;
  using FieldSource<T>::device;

  void compute_statistics(ValidFilter<T> valid_filter, bool, FieldStatistics<T>& out) const override {
    const Index words_per_row = ceil_div(view.extent[2], Bitmask::kWordBits);
    const Index word_count = view.extent[0] * view.extent[1] * words_per_row;

    DeviceContext context(*device);
    const CellGrid<T> grid = allocate_cell_grid(context, Filter::mean);
    const Index cell_count = get_volume(grid.means.extent);
    auto* is_constant = context.allocate_scratch<std::uint8_t>(cell_count);
    auto* mask_words = context.allocate_zeros<std::uint64_t>(word_count);
    constexpr int kMaxPartialTotals = 2048;
    const int thread_block_count = std::min(get_thread_block_count(cell_count), kMaxPartialTotals);
    auto* device_totals = context.allocate_scratch<Totals<T>>(thread_block_count);
    compute_cell_statistics<<<thread_block_count, kThreadsPerBlock, 0, context.stream>>>(
        grid, valid_filter, is_constant, reinterpret_cast<AtomicWord*>(mask_words), get_bit_stride(words_per_row),
        device_totals);
    check_cuda_status(cudaGetLastError());

    std::vector<Totals<T>> thread_block_totals;
    context.download_values(device_totals, thread_block_count, thread_block_totals);
    Totals<T> totals;
    for (const Totals<T>& partial_totals : thread_block_totals) totals = totals + partial_totals;
    out.range = {totals.low, totals.high};
    out.mean = totals.weighted_sum * (double(get_volume(view.extent)) / totals.valid_count);
    out.means.clear();
    out.is_constant.clear();
    if (out.needs_means || totals.has_constant_cell) context.download_values(grid.means.data, cell_count, out.means);
    if (totals.has_constant_cell) context.download_values(is_constant, cell_count, out.is_constant);
    out.mask = {};
    out.masked_runs.clear();
    if (totals.min_pattern > totals.max_pattern) return;  // No value is masked.

    out.mask = Bitmask(view.extent);
    context.download_values(mask_words, word_count, out.mask.words);
    const Index masked_count = get_volume(view.extent) - totals.valid_count;
    const bool is_uniform = totals.min_pattern == totals.max_pattern;
    out.masked_runs =
        is_uniform ? MaskedRuns{{masked_count, totals.min_pattern}} : gather_masked_runs(out.mask, masked_count);
  }

  void downsample_trilinear(const ValidFilter<T>* valid_filter, std::vector<T>& out) const override {
    DeviceContext context(*device);
    const CellGrid<T> grid = allocate_cell_grid(context, Filter::trilinear);
    launch_cell_means(context, grid, valid_filter ? *valid_filter : ValidFilter<T>{});
    context.download_values(grid.means.data, get_volume(grid.means.extent), out);
  }

  std::vector<T> gather_lines(std::span<const Index> starts, Index length, Index stride) const override {
    return download_lines(*device, view.data, starts, length, stride);
  }

  std::uint32_t find_occupied_octaves(ValidFilter<T> valid_filter, OctaveBins<T> bins) const override {
    DeviceContext context(*device);
    auto* device_bins = context.allocate_zeros<std::uint32_t>(1);
    mark_occupied_bins<<<get_thread_block_count(get_volume(view.extent)), kThreadsPerBlock, 0, context.stream>>>(
        sort_view_by_stride(view), valid_filter, bins, device_bins);
    check_cuda_status(cudaGetLastError());
    std::vector<std::uint32_t> occupied_bins;
    context.download_values(device_bins, 1, occupied_bins);
    return occupied_bins[0];
  }

  SketchTotals compute_sketch(CountSketch<T> sketch, std::span<const Box> tiles) const override {
    constexpr size_t kMaxConcurrentTiles = 4096;
    DeviceContext context(*device);
    auto* device_sums = context.allocate_zeros<std::int64_t>(sketch.sum_count + 1);
    auto* device_energy = context.allocate_zeros<double>(1);
    const Index segments_per_tile = get_volume(get_extent(tiles[0])) / CountSketch<T>::kSegmentLength;
    const dim3 thread_blocks(get_thread_block_count(segments_per_tile), std::min(tiles.size(), kMaxConcurrentTiles));
    sketch_tiles<<<thread_blocks, kThreadsPerBlock, 0, context.stream>>>(
        sketch, view, context.upload_values(tiles), tiles.size(), reinterpret_cast<AtomicWord*>(device_sums),
        device_energy);
    check_cuda_status(cudaGetLastError());
    SketchTotals totals;
    context.download_values(device_sums, sketch.sum_count + 1, totals.sums);
    totals.point_count = totals.sums.back();
    totals.sums.pop_back();
    std::vector<double> gradient_energy;
    context.download_values(device_energy, 1, gradient_energy);
    totals.gradient_energy = gradient_energy[0];
    return totals;
  }

  View<const T> get_host_view(const Box& box, std::vector<T>& buffer) const override {
    download_view(*device, view.get_subview(box), buffer);
    return View<const T>::make_contiguous(buffer.data(), get_extent(box));
  }

 private:
  // Returns the runs of the `masked_count` values in `mask`. Only those cross to the host, unless they are many.
  MaskedRuns gather_masked_runs(const Bitmask& mask, Index masked_count) const {
    std::vector<T> values;
    if (masked_count > get_volume(view.extent) / 8)
      return collect_masked_runs(get_host_view(make_box(view.extent), values), mask);
    std::vector<Index> offsets;
    Bitmask gathered_mask({1, 1, masked_count});
    for_each_index(make_box({view.extent[0], view.extent[1], 1}), [&](Index i, Index j, Index) {
      mask.for_each_run(i, j, [&](Span run) {
        for (Index k = run.begin; k < run.end; ++k) {
          gathered_mask.set_bit(0, 0, offsets.size());
          offsets.push_back(&view(i, j, k) - view.data);
        }
      });
    });
    values = gather_lines(offsets, 1, 0);
    return collect_masked_runs(View<const T>::make_contiguous(values.data(), gathered_mask.extent), gathered_mask);
  }

  // Returns the field's grid under `filter`, with its means in scratch memory.
  CellGrid<T> allocate_cell_grid(DeviceContext& context, Filter filter) const {
    const Extent coarse_extent = get_coarse_extent(axes, filter);
    T* means = context.allocate_scratch<T>(get_volume(coarse_extent));
    return {view, axes, filter, View<T>::make_contiguous(means, coarse_extent)};
  }

  // Returns the strides of the mask in bits, in the axis order of CellGrid.
  Extent get_bit_stride(Index words_per_row) const {
    const Index bits_per_row = words_per_row * Bitmask::kWordBits;
    View<const T> bits{nullptr, view.extent, {view.extent[1] * bits_per_row, bits_per_row, 1}};
    View<const T> sorted_view = view;
    Axes sorted_axes = axes;
    sort_axes_by_stride(sorted_view, sorted_axes, bits);
    return bits.stride;
  }
};

}  // namespace

bool is_built_with_cuda() { return true; }

template <class T>
std::unique_ptr<FieldSource<T>> make_cuda_field_source(View<const T> view, const Axes& axes, Device device) {
  return std::make_unique<CudaFieldSource<T>>(view, axes, device);
}

template <class T>
void downsample_on_device(View<const T> block, const Axes& axes, Filter filter, View<T> coarse, Device device) {
  launch_cell_means(DeviceContext(device), CellGrid<T>(block, axes, filter, coarse), AlwaysValid{});
}

// Copies all memory between the array's lowest and highest addresses, so that the strides remain valid.
ArrayView copy_to_host(const ArrayView& array, const Indices& count, int value_size, Bytes& buffer) {
  Span offsets{0, 1};
  for (size_t axis = 0; axis < count.size(); ++axis) {
    const Index last_offset = (count[axis] - 1) * array.stride[axis];
    if (array.stride[axis] < 0) {
      offsets.begin += last_offset;
    } else {
      offsets.end += last_offset;
    }
  }
  const auto* lowest_address = static_cast<const std::uint8_t*>(array.data) + offsets.begin * value_size;
  DeviceContext(*array.device).download_values(lowest_address, offsets.size() * value_size, buffer);
  return {buffer.data() - offsets.begin * value_size, array.stride};
}

template std::unique_ptr<FieldSource<float>> make_cuda_field_source(View<const float>, const Axes&, Device);
template std::unique_ptr<FieldSource<double>> make_cuda_field_source(View<const double>, const Axes&, Device);
template void downsample_on_device(View<const float>, const Axes&, Filter, View<float>, Device);
template void downsample_on_device(View<const double>, const Axes&, Filter, View<double>, Device);

}  // namespace insitu
