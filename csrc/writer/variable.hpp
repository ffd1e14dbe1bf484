// The settings of a variable, and what one rank has put of it in a step.
#pragma once

#include <memory>

#include "codec/config.hpp"
#include "writer/ranks/decomposition_check.hpp"

namespace insitu {

// What every rank knows of a variable, even if it has no block of it.
struct VariableDescriptor {
  VariableConfig::Description description;
  Indices shape;
  Index range_count = 0;             // The number of its fields if its mode uses their global ranges, and else 0.
  bool needs_global_ranges = false;  // Its blocks need the ranges of their own step.
  double ratio = 0;                  // 0 unless its mode is TargetRatio.

  static VariableDescriptor from_config(const VariableConfig& config);
  static VariableDescriptor read(ByteReader& in);
  void write(ByteWriter& out) const;

  const std::string& get_attributes_json() const { return description.back().second; }
};
using DescriptorMap = std::map<std::string, std::shared_ptr<const VariableDescriptor>>;  // By variable name.

// It is set by the variable's first put on this rank.
struct Variable {
  VariableOptions options;
  Attributes attributes;
  VariableConfig config;
  VariableDescriptor descriptor = VariableDescriptor::from_config(config);
};

// What this rank has put of a variable in one step.
struct LocalVariable {
  std::shared_ptr<const Variable> variable;
  std::vector<BlockBox> blocks = {};  // The non-empty ones. A scalar has none.

  bool operator==(const LocalVariable&) const = default;
};
using LocalVariableMap = std::map<std::string, LocalVariable>;  // By variable name.

}  // namespace insitu
