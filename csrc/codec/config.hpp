// A variable's configuration, and the parser of the option strings that every binding passes.
//
// To add a codec option, add a member to CodecConfig, a parser to VariableOptions::parse_option, and an entry to
// VariableConfig::describe. Every field encoder receives the CodecConfig.
#pragma once

#include "codec/mode.hpp"
#include "core/layout.hpp"
#include "core/missing_values.hpp"
#include "core/types.hpp"
#include "format/attributes.hpp"
#include "format/record.hpp"

namespace insitu {

// Followed by an axis index, this names the attribute that holds the coordinates of the points on that axis.
constexpr char kPositionsAttributePrefix[] = "insitu_sr.positions.";

// Splits `line`, such as "scale=4 exact", into keys and values. A key without a value maps to "true".
OptionMap parse_option_string(const std::string& line);
// Parses the boolean `value`. `key` names the option in the error message.
bool parse_flag(const std::string& key, const std::string& value);
// Parses the `value` of the max_error option: an absolute bound, or a percentage of the range such as "0.1%".
Mode parse_max_error(const std::string& value);
// Converts the ASCII letters of `text`, independently of the locale.
std::string to_lowercase(std::string text);

// How much time the quality codec spends to save bytes. `automatic` is `fast` for large blocks, and else `best`.
enum class Effort { automatic, fast, best };

// Everything besides the layout that determines how a block is encoded.
struct CodecConfig {
  Mode mode = Downsampled{};
  bool exact = false;  // Store the coarse grid as floats instead of quantising it.
  MissingRule missing_rule = {};
  Effort effort = Effort::automatic;
  int keyframe_interval = kKeyframeInterval;
};

// The settings of a variable that must be equal on every rank and at every step.
struct VariableConfig {
  using Description = std::vector<std::pair<std::string, std::string>>;  // (label, value) pairs

  Layout global_layout;
  CodecConfig codec = {};
  std::string attributes_json = {};

  // Lists all settings, with those of describe_layout first and the attributes last.
  Description describe() const;
  // Lists the settings of `layout`, which a later session may not change.
  static Description describe_layout(const Layout& layout);
  // Returns the label and both values of the first entry in which `first` and `second` differ, within the shorter one.
  static std::optional<std::string> find_difference(const Description& first, const Description& second);
};

// Parsed options, before they are applied to an array's type and shape.
class VariableOptions {
 public:
  // Applies `options` over the current ones. Throws std::invalid_argument for an unknown key or an invalid value.
  void parse(const OptionMap& options);
  // Returns the configuration of a variable with `type`, `shape` (in C order) and `attributes`.
  VariableConfig resolve(ScalarType type, const Indices& shape, Attributes attributes) const;

  // Returns the mode that the options ask for, or the default one.
  Mode get_mode() const;
  // Returns the fill_value option, or else the fill value that `attributes` declare, or else NaN.
  double get_fill_value(const Attributes& attributes) const {
    return fill_value_.value_or(get_missing_rule(attributes).get_fill_value());
  }

  // The caller lists axes with the fastest first, and numbers them from 1. The run stores them reversed.
  bool is_fortran_order = false;

 private:
  void parse_option(const std::string& key, const std::string& value);
  std::uint8_t get_periodic_mask(Index axis_count) const;

  CodecConfig codec_;  // Its mode is set by resolve.
  std::optional<Mode> requested_mode_;
  std::optional<double> value_range_;
  Indices scale_{Layout::kDefaultScale};
  bool has_scale_per_axis_ = false;
  Filter filter_ = Filter::mean;
  std::string periodic_ = "false";
  std::optional<double> fill_value_;
};

}  // namespace insitu
