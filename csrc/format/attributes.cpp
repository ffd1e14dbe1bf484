#include "format/attributes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace insitu {
namespace {

constexpr unsigned char kAsciiDelete = 0x7F;

bool is_utf8(const std::string& text) {
  constexpr char32_t kMinCodePointByLength[] = {0, 0, 0x80, 0x800, 0x10000};  // A lower one is an overlong encoding.
  constexpr char32_t kMaxCodePoint = 0x10FFFF;
  for (size_t offset = 0; offset < text.size();) {
    const int length = std::countl_one<unsigned char>(text[offset]);  // It is 0 for ASCII.
    if (length == 1 || length > 4) return false;
    char32_t code_point = text[offset++] & 0x7F >> length;
    for (int byte = 1; byte < length; ++byte) {
      if (offset == text.size() || (text[offset] & 0xC0) != 0x80) return false;
      code_point = code_point << 6 | (text[offset++] & 0x3F);
    }
    const bool is_surrogate = 0xD800 <= code_point && code_point <= 0xDFFF;
    if (code_point < kMinCodePointByLength[length] || code_point > kMaxCodePoint || is_surrogate) return false;
  }
  return true;
}

std::string format_json(const std::string& text) {
  constexpr char kHexDigits[] = "0123456789abcdef";
  if (!is_utf8(text)) throw_invalid_argument("an attribute's text must be UTF-8");
  std::string json = "\"";
  for (const unsigned char character : text) {
    if (character < ' ' || character == '"' || character == '\\') {
      json += concat("\\u00", kHexDigits[character / 16], kHexDigits[character % 16]);
    } else {
      json += character;
    }
  }
  return json + '"';
}

std::string format_json(std::int64_t value) { return std::to_string(value); }
std::string format_json(double value) { return format_double(value); }

std::string format_json(const Attribute& attribute) {
  std::string json;
  for (const Attribute::Item& item : attribute.items) {
    if (!json.empty()) json += ',';
    json += std::visit([](const auto& value) { return format_json(value); }, item);
  }
  return attribute.is_list ? '[' + json + ']' : json;
}

// Returns NaN if `item` is text.
double to_number(const Attribute::Item& item) {
  if (const auto* integer = std::get_if<std::int64_t>(&item)) return *integer;
  return std::holds_alternative<double>(item) ? std::get<double>(item) : NAN;
}

}  // namespace

std::string format_double(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  const std::string digits = concat(value);
  return digits.find_first_of(".e") == digits.npos ? digits + ".0" : digits;
}

bool is_printable(const std::string& text) {
  const auto is_control = [](unsigned char character) { return character < ' ' || character == kAsciiDelete; };
  return is_utf8(text) && std::ranges::none_of(text, is_control);
}

bool is_valid_attribute_name(const std::string& name) {
  return !name.empty() && name.find('/') == name.npos && is_printable(name);
}

MissingRule get_missing_rule(const Attributes& attributes) {
  MissingRule::NumericAttributes numbers;
  for (const auto& [name, attribute] : attributes) {
    for (const Attribute::Item& item : attribute.items) {
      if (!std::holds_alternative<std::string>(item)) numbers[name].push_back(to_number(item));
    }
  }
  return MissingRule(numbers);
}

void declare_fill_value(Attributes& attributes, const Attribute::Item& fill_value, ScalarType type) {
  const auto round_to_type = [&](const Attribute::Item& item) {
    return type == ScalarType{'f', 4} ? float(to_number(item)) : to_number(item);
  };
  for (const Attribute::Item& previous : attributes[kFillAttribute].items) {
    if (!std::isfinite(to_number(previous)) || round_to_type(previous) == round_to_type(fill_value)) continue;
    Attribute& markers = attributes[kMissingAttribute];
    std::erase_if(markers.items, [](const Attribute::Item& item) { return std::holds_alternative<std::string>(item); });
    if (!std::ranges::count(markers.items, to_number(previous), to_number)) markers.items.push_back(previous);
    markers.is_list |= markers.items.size() > 1;
  }
  attributes[kFillAttribute] = {{fill_value}, false};
}

std::string serialize_attributes(const Attributes& attributes) {
  std::string json;
  for (const auto& [name, attribute] : attributes) {
    if (!is_valid_attribute_name(name)) {
      throw_invalid_argument("an attribute's name must be printable text without '/', not '" + name + "'");
    }
    json += concat(json.empty() ? '{' : ',', format_json(name), ':', format_json(attribute));
  }
  return json.empty() ? json : json + '}';
}

}  // namespace insitu
