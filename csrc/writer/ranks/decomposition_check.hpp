// Checks that the blocks of all ranks tile a variable's grid exactly once.
#pragma once

#include "core/layout.hpp"
#include "writer/ranks/collectives.hpp"

namespace insitu {

// The position of a block in its variable's global grid.
struct BlockBox {
  Indices start;
  Indices count;
  auto operator<=>(const BlockBox&) const = default;
};

struct VariableBlocks {
  std::string name;
  Indices shape;
  std::span<const BlockBox> local_blocks;
};

// Collective. Throws std::invalid_argument on every rank if the blocks of one of `decompositions` overlap or leave a
// hole. It reduces two numbers for each, and gathers blocks only to describe an error.
void check_decompositions(const std::vector<VariableBlocks>& decompositions, Collectives& collectives);

void write_indices(const Indices& indices, ByteWriter& out);
Indices read_indices(ByteReader& in);

}  // namespace insitu
