#include "format/attribute_check.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "core/errors.hpp"

namespace insitu {
namespace {

// The JSON text of each value, by key.
using JsonValues = std::map<std::string, std::string>;

// Readers decode values by these, so even adding or omitting one would change some steps.
constexpr std::array kEncodingKeys = {"_FillValue", "missing_value", "valid_range", "valid_min",
                                      "valid_max",  "scale_factor",  "add_offset"};

// Splits the object `json`. serialize_attributes escapes every quote inside a string, and nests no objects.
JsonValues split_json(const std::string& json) {
  JsonValues values;
  std::string key;
  std::string token;
  bool is_in_string = false;
  bool is_in_list = false;
  for (size_t index = 1; index < json.size(); ++index) {
    const char character = json[index];
    if (character == '"') is_in_string = !is_in_string;
    if (!is_in_string) {
      if (std::string_view(",]}").find(character) != std::string_view::npos && token.ends_with(".0")) {
        token.resize(token.size() - 2);  // Normalises 1.0 to 1.
      }
      if (character == '[' || character == ']') is_in_list = character == '[';
      if (character == ':' && token.size() >= 2) {
        key = token.substr(1, token.size() - 2);
        token.clear();
        continue;
      }
      if (character == '}' || (character == ',' && !is_in_list)) {
        values[key] = token;
        token.clear();
        continue;
      }
    }
    token += character;
  }
  return values;
}

// Other attributes of a run, such as a job's ID, may differ between sessions.
bool is_immutable_run_attribute(const std::string& key) {
  return key.ends_with("units") || key.ends_with("calendar") || key == "origin" || key == "spacing";
}

}  // namespace

void check_attributes_unchanged(const std::string& variable_name, const std::string& earlier_json,
                                const std::string& later_json) {
  const JsonValues earlier = split_json(earlier_json);
  const JsonValues later = split_json(later_json);
  const auto check_key = [&](const std::string& key) {
    const auto get_value = [&](const JsonValues& values) { return values.contains(key) ? values.at(key) : "none"; };
    if (get_value(earlier) == get_value(later)) return;
    throw_invalid_argument("the attribute '" + key + "' of " +
                           (variable_name.empty() ? "the run" : "variable '" + variable_name + "'") + " is " +
                           get_value(earlier) + " in the run that is continued, and " + get_value(later) +
                           " here: keep it, or write a new run");
  };
  for (const auto& [key, value] : later) {
    if (earlier.contains(key) && (!variable_name.empty() || is_immutable_run_attribute(key))) check_key(key);
  }
  if (!variable_name.empty()) std::ranges::for_each(kEncodingKeys, check_key);
}

std::string merge_attributes(const std::string& earlier_json, const std::string& later_json) {
  JsonValues values = split_json(earlier_json);
  values.merge(split_json(later_json));
  std::string json;
  for (const auto& [key, value] : values) json += (json.empty() ? "{\"" : ",\"") + key + "\":" + value;
  return json.empty() ? json : json + '}';
}

}  // namespace insitu
