// Attributes such as units, origin and spacing, and their JSON serialisation in a run.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/layout.hpp"
#include "core/missing_values.hpp"

namespace insitu {

struct Attribute {
  using Item = std::variant<std::string, std::int64_t, double>;

  std::vector<Item> items;
  bool is_list;  // If false, `items` has one entry.
};

using Attributes = std::map<std::string, Attribute>;

// Returns the rule that a variable's `attributes` declare.
MissingRule get_missing_rule(const Attributes& attributes);

// Sets _FillValue in `attributes` for values of `type`. A different previous value is appended to missing_value.
void declare_fill_value(Attributes& attributes, const Attribute::Item& fill_value, ScalarType type);

// Returns `attributes` as a JSON object, or an empty string if there are none.
// Throws std::invalid_argument for an invalid name, or for text that is not UTF-8.
std::string serialize_attributes(const Attributes& attributes);

// Returns the shortest text that Python's json module parses to the float `value`.
std::string format_double(double value);

// Whether `text` is UTF-8 with no ASCII control characters.
bool is_printable(const std::string& text);

// Whether every output format accepts `name`: it is printable, is not empty and has no '/'.
bool is_valid_attribute_name(const std::string& name);

}  // namespace insitu
