#include "codec/quality/entropy/trellis.hpp"

#include <cmath>
#include <utility>

namespace insitu {
namespace {

// The state from which a number of zeros, modulo 4, leads to each state.
constexpr auto kStatesBeforeZeros = [] {
  std::array<std::array<std::uint8_t, kTrellisStateCount>, 4> table{};
  for (int state = 0; state < kTrellisStateCount; ++state) {
    for (int count = 0; count < 4; ++count) table[count][kStateAfterZeros[state][count]] = state;
  }
  return table;
}();

// The same table, packed as four bits for each state, for vector shifts.
constexpr auto kPackedStatesBeforeZeros = [] {
  std::array<std::int32_t, 4> words{};
  for (int state = 0; state < kTrellisStateCount; ++state) {
    for (int count = 0; count < 4; ++count) words[count] |= kStatesBeforeZeros[count][state] << 4 * state;
  }
  return words;
}();

// Sixteen coefficients that the search has visited. Bit s is the parity on the best path into state s.
struct alignas(64) SearchedGroup {
  std::int32_t parities[kLaneCount];
};

INSITU_INLINE bool has_significant(const float* values, float threshold) {
  int count = 0;
  for_each_lane([&](int lane) INSITU_LAMBDA { count += std::abs(values[lane]) > threshold; });
  return count > 0;
}

}  // namespace

void quantize_trellis(const TileTransform& transform, float* residuals, float step, std::int32_t* multiples) {
  const Index size = transform.size;
  const Index group_count = ceil_div(size, kLaneCount);
  thread_local std::vector<SearchedGroup> group_buffer;
  thread_local std::vector<std::int32_t> index_buffer;
  std::int32_t* searched_indices = reserve_padded(index_buffer, group_count);
  std::fill_n(residuals + size, kLaneCount, 0.f);
  run_vectorised([&, residuals, multiples, inverse_step = 1 / step](auto) INSITU_LAMBDA {
    Index searched_count = 0;
    for (Index group = 0; group < group_count; ++group) {
      searched_indices[searched_count] = group;
      searched_count += has_significant(residuals + group * kLaneCount, kMinSignificant * step);
    }
    SearchedGroup* groups = reserve_padded(group_buffer, searched_count);
    const auto get_magnitude = [=](float residual) INSITU_LAMBDA {
      return min_value(std::abs(residual) * inverse_step, kMaxMultiple - 256);
    };
    alignas(64) float costs[2][kTrellisStateCount][kLaneCount];
    for (int state = 0; state < kTrellisStateCount; ++state)
      std::fill_n(costs[0][state], kLaneCount, state ? kUnreachable : 0);
    auto subband = transform.subbands.begin();
    Index subband_end = 0;
    std::array<Index, 8> offsets{};
    Index last_group = -1;
    for (Index index = 0; index < searched_count; ++index) {
      const Index group = searched_indices[index];
      const Index first = group * kLaneCount;
      const float* x = residuals + first;
      for (; first >= subband_end; ++subband) {
        subband_end = subband->offset + get_volume(subband->extent);
        offsets = get_neighbour_offsets(subband->extent);
      }
      // The rate of a multiple follows from the neighbours' magnitudes, which its context will hold.
      alignas(64) LaneSums sums{};
#pragma GCC unroll 8
      for (const Index offset : offsets) {
        const float* neighbours = size_t(first + offset) > size_t(size) ? x : x + offset;
        for_each_lane([&, floor = kMinCountedNeighbour * step](int lane) INSITU_LAMBDA {
          const float magnitude = std::abs(neighbours[lane]);
          sums[lane] += magnitude > floor ? magnitude : 0;
        });
      }
      const auto& sources = kStatesBeforeZeros[(group - std::exchange(last_group, group) - 1) % 4];
      const float* before[kTrellisStateCount];
#pragma GCC unroll 8
      for (int state = 0; state < kTrellisStateCount; ++state) before[state] = costs[index % 2][sources[state]];
      auto& after = costs[(index + 1) % 2];
      for_each_lane([&, &searched = groups[index]](int lane) INSITU_LAMBDA {
        float branch[2][2];
        compute_branch_costs(get_magnitude(x[lane]), get_magnitude(sums[lane]), branch);
        std::int32_t parities = 0;
        const float baseline = min_value(before[0][lane], 1e3f);
#pragma GCC unroll 8
        for (int state = 0; state < kTrellisStateCount; ++state) {
          const auto [even_source, odd_source] = kPreviousState[state];
          const float even = before[even_source][lane] + branch[even_source % 2][0];
          const float odd = before[odd_source][lane] + branch[odd_source % 2][1];
          parities |= odd < even ? 1 << state : 0;
          after[state][lane] = min_value(odd, even) - baseline;
        }
        searched.parities[lane] = parities;
      });
    }
    const auto& last_costs = costs[searched_count % 2];
    alignas(64) std::int32_t states[kLaneCount] = {};
    for (int lane = 0; lane < kLaneCount; ++lane) {
      for (int state = 1; state < kTrellisStateCount; ++state) {
        if (last_costs[state][lane] < last_costs[states[lane]][lane]) states[lane] = state;
      }
    }
    std::fill_n(multiples, group_count * kLaneCount, 0);
    for (Index index = searched_count - 1; index >= 0; --index) {
      const Index first = searched_indices[index] * kLaneCount;
      const Index skipped_count = index > 0 ? searched_indices[index] - searched_indices[index - 1] - 1 : 0;
      for_each_lane([&, &searched = groups[index],
                     sources = kPackedStatesBeforeZeros[skipped_count % 4]](int lane) INSITU_LAMBDA {
        const std::int32_t parity = searched.parities[lane] >> states[lane] & 1;
        const std::int32_t state = (parity ? kPackedPreviousState[1] : kPackedPreviousState[0]) >> 3 * states[lane] & 7;
        const std::int32_t multiple = find_candidate(get_magnitude(residuals[first + lane]), state & 1, parity);
        multiples[first + lane] = residuals[first + lane] < 0 ? -multiple : multiple;
        states[lane] = sources >> 4 * state & 7;
      });
    }
  });
}

}  // namespace insitu
