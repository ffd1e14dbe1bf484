// The trellis quantiser, parallel along its chains too.
//
// Only groups of kLaneCount coefficients with a significant one are searched, in segments. Costs accumulate backwards,
// from a few groups beyond a segment, which gives the best parity for every state. Following those from state 0 is
// then a valid path, however approximate the costs were.
#pragma once

#include "codec/quality/device/field_job.hpp"
#include "codec/quality/entropy/trellis_rules.hpp"

namespace insitu::device {

constexpr int kSegmentLength = 32;  // in groups
constexpr int kLookaheadLength = 16;

// kNextTrellisState, as three bits for each of state + 8 * parity.
constexpr std::uint64_t kPackedNextState = [] {
  std::uint64_t word = 0;
  for (int entry = 0; entry < 2 * kTrellisStateCount; ++entry)
    word |= std::uint64_t(kNextTrellisState[entry % kTrellisStateCount][entry / kTrellisStateCount]) << 3 * entry;
  return word;
}();

constexpr int get_next_state(int state, int parity) {
  return kPackedNextState >> 3 * (state + kTrellisStateCount * parity) & 7;
}

struct Magnitudes {
  const float* residuals;
  int size;
  float inverse_step;

  // In steps. It is 0 outside the array.
  INSITU_SHARED float operator[](int index) const {
    return index < 0 || index >= size ? 0 : min_value(std::abs(residuals[index]) * inverse_step, kMaxMultiple - 256);
  }
};

struct SignificantGroups {
  const std::int32_t* indices;
  int count;

  // The number of groups of zeros after the one at `position`. They permute the states with period 4.
  constexpr int get_gap(int position) const {
    return position + 1 < count ? (indices[position + 1] - indices[position] - 1) % 4 : 0;
  }
};

// Lists the groups with a significant coefficient in the first of the workspace's `group_tables`.
template <class Executor>
INSITU_KERNEL SignificantGroups find_significant_groups(Executor executor, Magnitudes magnitudes,
                                                        const Workspace& workspace) {
  constexpr int kRunLength = 64;
  const int group_count = count_parts(magnitudes.size, kLaneCount);
  std::int32_t* indices = workspace.group_tables;
  std::int32_t* flags = indices + workspace.capacity / kLaneCount;
  std::int32_t* run_totals = flags + workspace.capacity / kLaneCount;
  const auto mark_group = [=](int group) {
    bool is_significant = false;
    INSITU_UNROLL
    for (int lane = 0; lane < kLaneCount; ++lane)
      is_significant |= magnitudes[group * kLaneCount + lane] > kMinSignificant;
    flags[group] = is_significant;
    return std::array{float(is_significant)};
  };
  const int count = executor.reduce(group_count, mark_group, Add())[0];
  if (count == 0) return {indices, 0};
  // A prefix sum on two levels gives each group its position.
  const auto add_up = [](const std::int32_t* values, int begin, int end) {
    int sum = 0;
    for (int index = begin; index < end; ++index) sum += values[index];
    return sum;
  };
  executor.for_each(count_parts(group_count, kRunLength), [=](int run) {
    run_totals[run] = add_up(flags, run * kRunLength, std::min((run + 1) * kRunLength, group_count));
  });
  executor.for_each(group_count, [=](int group) {
    if (!flags[group]) return;
    const int run = group / kRunLength;
    indices[add_up(run_totals, 0, run) + add_up(flags, run * kRunLength, group)] = group;
  });
  return {indices, count};
}

// For each state before a group: the least cost from there on, and the state at the segment's end that it leads to.
struct TrellisPaths {
  static constexpr int kSameStates = 076543210;

  float costs[kTrellisStateCount] = {};
  int end_states = kSameStates;  // three bits each

  // Moves back over a group with the costs `branch`, or over zeros. Returns each state's best parity as a bit.
  template <bool kIsZero>
  INSITU_SHARED int step_back(const float (&branch)[2][2]) {
    const TrellisPaths after = *this;
    int parities = 0;
    end_states = 0;
    INSITU_UNROLL
    for (int state = 0; state < kTrellisStateCount; ++state) {
      const float even = after.costs[get_next_state(state, 0)] + (kIsZero ? 0 : branch[state % 2][0]);
      const float odd = after.costs[get_next_state(state, 1)] + branch[state % 2][1];
      const bool is_odd = !kIsZero && odd < even;
      costs[state] = (is_odd ? odd : even) - after.costs[0];
      parities |= is_odd << state;
      end_states |= (after.end_states >> 3 * (is_odd ? get_next_state(state, 1) : get_next_state(state, 0)) & 7)
                    << 3 * state;
    }
    return parities;
  }
};

// Sets the workspace's `multiples` of `step` for its `residuals`. It overwrites the first scratch array.
template <class Executor>
INSITU_KERNEL void quantize_tile(Executor executor, const CellPlan& cells, float step, const Workspace& workspace) {
  const int size = get_size(cells.counts);
  const Magnitudes magnitudes{workspace.residuals, size, 1 / step};
  std::int32_t* multiples = workspace.multiples;
  executor.for_each(size, [=](int index) { multiples[index] = 0; });
  const SignificantGroups groups = find_significant_groups(executor, magnitudes, workspace);
  if (groups.count == 0) return;

  float* neighbour_sums = workspace.scratch[0];
  const SubbandPlan* last_subband = &cells.subbands.back();
  executor.for_each(groups.count * kLaneCount, [=](int index) {
    const int first = groups.indices[index / kLaneCount] * kLaneCount;
    const SubbandPlan* subband = last_subband;
    while (subband->offset > first) --subband;
    float sum = 0;
    INSITU_UNROLL
    for (int n = 0; n < 8; ++n) {
      const float neighbour = magnitudes[first + index % kLaneCount + subband->neighbour_offsets[n]];
      sum += neighbour > kMinCountedNeighbour ? neighbour : 0;
    }
    neighbour_sums[index] = sum;
  });

  // For each segment and lane: first TrellisPaths::end_states, and then the state at the segment's start.
  std::int32_t* links = workspace.group_tables + 3 * (workspace.capacity / kLaneCount);
  std::uint8_t* decisions = workspace.decisions;
  const int segment_count = count_parts(groups.count, kSegmentLength);
  executor.for_each(segment_count * kLaneCount, [=](int index) {
    const int lane = index % kLaneCount;
    const int begin = index / kLaneCount * kSegmentLength;
    const int end = begin + kSegmentLength;
    TrellisPaths paths;
    for (int position = std::min(end + kLookaheadLength, groups.count) - 1; position >= begin; --position) {
      float branch[2][2];
      compute_branch_costs(magnitudes[groups.indices[position] * kLaneCount + lane],
                           neighbour_sums[position * kLaneCount + lane], branch);
      for (int gap = groups.get_gap(position); gap > 0; --gap) paths.step_back<true>(branch);
      const int parities = paths.step_back<false>(branch);
      if (position < end) {
        decisions[position * kLaneCount + lane] = parities;
      } else {
        paths.end_states = TrellisPaths::kSameStates;
      }
    }
    links[index] = paths.end_states;
  });
  executor.for_each(kLaneCount, [=](int lane) {
    int state = 0;
    for (int index = lane; index < segment_count * kLaneCount; index += kLaneCount) {
      const int end_states = links[index];
      links[index] = state;
      state = end_states >> 3 * state & 7;
    }
  });
  executor.for_each(segment_count * kLaneCount, [=](int index) {
    const int lane = index % kLaneCount;
    const int begin = index / kLaneCount * kSegmentLength;
    int state = links[index];
    for (int position = begin; position < std::min(begin + kSegmentLength, groups.count); ++position) {
      const int coefficient = groups.indices[position] * kLaneCount + lane;
      if (coefficient >= size) break;
      const int parity = decisions[position * kLaneCount + lane] >> state & 1;
      const std::int32_t multiple = find_candidate(magnitudes[coefficient], state % 2, parity);
      multiples[coefficient] = magnitudes.residuals[coefficient] < 0 ? -multiple : multiple;
      state = get_next_state(state, parity);
      for (int gap = groups.get_gap(position); gap > 0; --gap) state = get_next_state(state, 0);
    }
  });
}

}  // namespace insitu::device
