// Lets the ranks agree on the variables of a step, with reductions whose size is independent of ranks and blocks.
#pragma once

#include "writer/variable.hpp"

namespace insitu {

// A variable that some rank has put in a step.
struct GlobalVariable {
  std::shared_ptr<const VariableDescriptor> descriptor;
  int first_rank;  // The lowest rank that put it. That rank stores a scalar.
};
using GlobalVariableMap = std::map<std::string, GlobalVariable>;  // By variable name.

// Collective. Returns the variables of all ranks. Throws std::invalid_argument on every rank if the ranks conflict with
// each other or with the session's `earlier_descriptors`, or if the blocks of a variable overlap or leave a hole.
GlobalVariableMap merge_variables(const LocalVariableMap& local_variables, DescriptorMap earlier_descriptors,
                                  Collectives& collectives);

}  // namespace insitu
