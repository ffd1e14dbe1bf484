#include "writer/ranks/variable_agreement.hpp"

namespace insitu {
namespace {

constexpr std::int64_t kNoRank = INT64_MIN;  // Ranks are negated, so that the maximum gives the lowest.

// Adds the variables that are missing in `descriptors`. In each round, the lowest rank that has any shares all of its.
void share_new_descriptors(const LocalVariableMap& local_variables, DescriptorMap& descriptors,
                           Collectives& collectives) {
  const auto is_new = [&](const auto& entry) { return !descriptors.contains(entry.first); };
  for (;;) {
    std::int64_t negated_rank[] = {std::ranges::any_of(local_variables, is_new) ? -collectives.backend.rank : kNoRank};
    collectives.allreduce(negated_rank, Reduction::max);
    if (negated_rank[0] == kNoRank) return;
    ByteWriter out;
    for (const auto& entry : local_variables) {
      if (-negated_rank[0] != collectives.backend.rank || !is_new(entry)) continue;
      out.write_string(entry.first);
      entry.second.variable->descriptor.write(out);
    }
    const Bytes message = collectives.share_bytes(out.bytes);
    for (ByteReader in{message}; !in.remaining.empty();) {
      const std::string name = in.read_string();
      descriptors[name] = std::make_shared<VariableDescriptor>(VariableDescriptor::read(in));
    }
  }
}

void check_descriptions(const LocalVariableMap& local_variables, const DescriptorMap& descriptors, int rank) {
  for (const auto& [name, local] : local_variables) {
    const auto& expected = descriptors.at(name)->description;
    if (const auto difference = VariableConfig::find_difference(expected, local.variable->descriptor.description))
      throw_invalid_argument(
          concat("variable '", name, "' is given both ", *difference, ", the latter by rank ", rank));
  }
}

}  // namespace

GlobalVariableMap merge_variables(const LocalVariableMap& local_variables, DescriptorMap descriptors,
                                  Collectives& collectives) {
  const int rank = collectives.backend.rank;
  share_new_descriptors(local_variables, descriptors, collectives);
  if (descriptors.empty()) return {};
  collectives.run_collectively([&] { check_descriptions(local_variables, descriptors, rank); });

  std::vector<std::int64_t> negated_ranks;
  for (const auto& [name, descriptor] : descriptors)
    negated_ranks.push_back(local_variables.contains(name) ? -rank : kNoRank);
  collectives.allreduce(negated_ranks, Reduction::max);
  GlobalVariableMap variables;
  std::vector<VariableBlocks> decompositions;
  for (size_t index = 0; const auto& [name, descriptor] : descriptors) {
    const std::int64_t negated_rank = negated_ranks[index++];
    if (negated_rank == kNoRank) continue;
    variables[name] = {descriptor, int(-negated_rank)};
    if (descriptor->shape.empty()) continue;
    decompositions.push_back({name, descriptor->shape, {}});
    if (local_variables.contains(name)) decompositions.back().local_blocks = local_variables.at(name).blocks;
  }
  check_decompositions(decompositions, collectives);
  return variables;
}

}  // namespace insitu
