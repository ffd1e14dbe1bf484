// The corners of all blocks, with alternating signs, are the mixed finite difference of the number of blocks that
// contain each point. They cancel the corners of the global grid only if the blocks tile it.
#include "writer/ranks/decomposition_check.hpp"

#include <bit>

#include "core/hash.hpp"

namespace insitu {
namespace {

struct RankBlock {
  size_t rank;
  BlockBox box;
};

bool contains_point(const BlockBox& box, const Indices& point) {
  for (size_t axis = 0; axis < point.size(); ++axis) {
    if (point[axis] < box.start[axis] || point[axis] >= box.start[axis] + box.count[axis]) return false;
  }
  return true;
}

// Calls visit(corner, sign) for each corner of `box`.
template <class Visit>
void for_each_corner(const BlockBox& box, Visit visit) {
  Indices corner = box.start;
  for (unsigned upper_mask = 0; upper_mask < 1u << corner.size(); ++upper_mask) {
    for (size_t axis = 0; axis < corner.size(); ++axis)
      corner[axis] = box.start[axis] + (upper_mask >> axis & 1) * box.count[axis];
    visit(corner, std::popcount(upper_mask) % 2 ? -1 : 1);
  }
}

// Adds `weight` times the signed hash of each corner of `box` to `sums`, in two halves that cannot overflow.
void add_corner_hashes(const BlockBox& box, int weight, std::span<std::int64_t, 2> sums) {
  for_each_corner(box, [&](const Indices& corner, int sign) {
    std::uint64_t hash = 0;
    for (const Index index : corner) hash = hash_splitmix64(hash ^ index);
    sums[0] += sign * weight * std::int64_t(hash >> 32);
    sums[1] += sign * weight * std::int64_t(hash & UINT32_MAX);
  });
}

std::vector<RankBlock> gather_blocks(std::span<const BlockBox> local_blocks, Collectives& collectives) {
  ByteWriter out;
  for (const BlockBox& box : local_blocks) {
    write_indices(box.start, out);
    write_indices(box.count, out);
  }
  std::vector<RankBlock> blocks;
  for (size_t rank = 0; const Bytes& message : collectives.gather(out.bytes)) {
    for (ByteReader in{message}; !in.remaining.empty();) blocks.push_back({rank, {read_indices(in), read_indices(in)}});
    ++rank;
  }
  return blocks;
}

// The first corner that does not cancel lies in no block, or in several.
[[noreturn]] void throw_decomposition_error(const std::string& name, const Indices& shape,
                                            const std::vector<RankBlock>& blocks) {
  std::map<Indices, Index> corner_weights;
  const auto add_corners = [&](const BlockBox& box, int weight) {
    for_each_corner(box, [&](const Indices& corner, int sign) {
      if ((corner_weights[corner] += sign * weight) == 0) corner_weights.erase(corner);
    });
  };
  add_corners({Indices(shape.size()), shape}, -1);
  for (const RankBlock& block : blocks) add_corners(block.box, 1);

  const auto& [point, weight] = *corner_weights.begin();
  if (weight < 0) {
    throw_invalid_argument(concat("the blocks of '", name, "' leave a hole: none holds index ", format_indices(point),
                                  " of the shape ", format_indices(shape)));
  }
  std::vector<std::string> overlapping_blocks;
  for (const auto& [rank, box] : blocks) {
    if (!contains_point(box, point)) continue;
    overlapping_blocks.push_back(
        concat("rank ", rank, "'s ", format_indices(box.count), " at start ", format_indices(box.start)));
  }
  throw_invalid_argument(concat("the blocks of '", name, "' overlap at index ", format_indices(point), ": ",
                                overlapping_blocks.at(0), " and ", overlapping_blocks.at(1)));
}

}  // namespace

void check_decompositions(const std::vector<VariableBlocks>& decompositions, Collectives& collectives) {
  if (decompositions.empty()) return;
  std::vector<std::int64_t> sums(2 * decompositions.size());
  for (size_t index = 0; index < decompositions.size(); ++index) {
    const auto& [name, shape, local_blocks] = decompositions[index];
    const auto variable_sums = std::span(sums).subspan(2 * index).first<2>();
    if (collectives.is_root()) add_corner_hashes({Indices(shape.size()), shape}, -1, variable_sums);
    for (const BlockBox& box : local_blocks) add_corner_hashes(box, 1, variable_sums);
  }
  collectives.allreduce(sums, Reduction::sum);
  const auto nonzero_sum = std::ranges::find_if(sums, [](std::int64_t sum) { return sum != 0; });
  if (nonzero_sum == sums.end()) return;
  const VariableBlocks& invalid = decompositions[(nonzero_sum - sums.begin()) / 2];
  const std::vector<RankBlock> blocks = gather_blocks(invalid.local_blocks, collectives);
  collectives.run_collectively([&] {
    if (collectives.is_root()) throw_decomposition_error(invalid.name, invalid.shape, blocks);
  });
}

void write_indices(const Indices& indices, ByteWriter& out) {
  out.write_varint(indices.size());
  for (const Index index : indices) out.write_varint(index);
}

Indices read_indices(ByteReader& in) {
  Indices indices(in.read_varint("axis count"));
  for (Index& index : indices) index = in.read_varint("index");
  return indices;
}

}  // namespace insitu
