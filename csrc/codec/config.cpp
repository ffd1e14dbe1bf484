#include "codec/config.hpp"

#include <charconv>
#include <cmath>
#include <sstream>

namespace insitu {
namespace {

constexpr double kMaxPsnr = 400;
constexpr std::string_view kEffortNames[] = {"auto", "fast", "best"};

[[noreturn]] void throw_invalid_option(const std::string& key, const std::string& expected, const std::string& value) {
  throw_invalid_argument(concat(key, " must be ", expected, ", not '", value, "'"));
}

std::string trim_whitespace(const std::string& text) {
  constexpr char kWhitespace[] = " \t\r\n";
  const size_t first = text.find_first_not_of(kWhitespace);
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(kWhitespace) + 1 - first);
}

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> items;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(trim_whitespace(item));
  return items;
}

template <class T>
std::optional<T> try_parse_number(std::string text) {
  text = trim_whitespace(text);
  T value;
  const auto [end, error] = std::from_chars(text.data() + text.starts_with('+'), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

// Does not accept "0" and "1", which are axis numbers in the periodic option.
std::optional<bool> try_parse_boolean(const std::string& text) {
  const std::string word = to_lowercase(trim_whitespace(text));
  if (word == "true" || word == "yes" || word == "on" || word == "all") return true;
  if (word == "false" || word == "no" || word == "off" || word == "none") return false;
  return std::nullopt;
}

Indices parse_scale(const std::string& value) {
  Indices scale;
  for (const std::string& item : split_at_commas(value)) scale.push_back(try_parse_number<Index>(item).value_or(0));
  if (scale.empty() || std::ranges::min(scale) < 1 || std::ranges::max(scale) > Layout::kMaxScale)
    throw_invalid_option("scale", concat("an integer from 1 to ", Layout::kMaxScale, ", or one for each axis"), value);
  return scale;
}

void check_periodic_syntax(const std::string& value) {
  const std::vector<std::string> items = split_at_commas(value);
  const auto is_flag = [](const std::string& item) { return try_parse_boolean(item).has_value(); };
  const auto is_axis = [](const std::string& item) { return try_parse_number<Index>(item).has_value(); };
  if (!std::ranges::all_of(items, is_flag) && !std::ranges::all_of(items, is_axis))
    throw_invalid_option("periodic", "true, false, axis numbers or one flag for each axis", value);
}

// Returns whether `type` is an integer type that holds `value`, and float64 represents `value` without rounding.
bool can_hold_integer(ScalarType type, double value) {
  if (type.kind != 'i' && type.kind != 'u') return false;
  const double limit = std::min(std::ldexp(1.0, 8 * type.size - (type.kind == 'i')), 0x1p53);
  return value == std::trunc(value) && (type.kind == 'i' ? -limit : 0) <= value && value < limit;
}

std::string format_dtype(ScalarType type) {
  if (type.kind == 'b') return "bool";
  const std::string prefix = type.kind == 'f' ? "float" : type.kind == 'i' ? "int" : "uint";
  return prefix + std::to_string(8 * type.size);
}

double parse_number(const std::string& key, const std::string& value, double low, double high,
                    const std::string& expected) {
  const double number = try_parse_number<double>(value).value_or(NAN);
  if (!(low <= number && number <= high)) throw_invalid_option(key, expected, value);
  return number;
}

Mode parse_psnr(const std::string& value) {
  const double psnr = parse_number("psnr", value, 0, kMaxPsnr, concat("a number of dB from 0 to ", kMaxPsnr));
  return psnr == 0 ? Mode(Downsampled{}) : TargetPsnr{psnr};
}

Effort parse_effort(const std::string& value) {
  const auto name = std::ranges::find(kEffortNames, value);
  if (name == std::end(kEffortNames)) throw_invalid_option("effort", "'auto', 'fast' or 'best'", value);
  return Effort(name - kEffortNames);
}

Mode parse_max_relative_error(const std::string& value) {
  const double fraction =
      parse_number("max_relative_error", value, 0, std::nextafter(1.0, 0.0), "a fraction from 0 to below 1");
  return fraction == 0 ? Mode(Lossless{}) : PointwiseRelativeBound{fraction};
}

int parse_keyframe_interval(const std::string& value) {
  const int interval = try_parse_number<int>(value).value_or(0);
  if (interval < 1 || interval > kMaxKeyframeInterval)
    throw_invalid_option("keyframe_interval", concat("an integer from 1 to ", kMaxKeyframeInterval), value);
  return interval;
}

// Returns the mode that an option requests, or nothing if `key` is not a quality option.
std::optional<Mode> parse_quality_option(const std::string& key, const std::string& value) {
  if (key == "psnr") return parse_psnr(value);
  if (key == "max_error") return parse_max_error(value);
  if (key == "max_relative_error") return parse_max_relative_error(value);
  if (key == "ratio")
    return TargetRatio{parse_number(key, value, 1, std::numeric_limits<double>::max(), "a finite number from 1 up")};
  return std::nullopt;
}

// Returns the option that requests `mode`.
std::string format_mode(const Mode& mode) {
  return std::visit(
      Overloaded{
          [](Downsampled) { return std::string("psnr=0"); },
          [](const TargetPsnr& target) {
            return concat(target.is_default ? "the default" : concat("psnr=", target.psnr),
                          target.value_range ? concat(" value_range=", *target.value_range) : "");
          },
          [](TargetRatio target) { return concat("ratio=", target.ratio); },
          [](PointwiseRelativeBound bound) { return "max_relative_error=" + format_double(bound.fraction); },
          [](AbsoluteBound bound) { return "max_error=" + format_double(bound.max_error); },
          [](RangeRelativeBound bound) { return "max_error=" + format_double(100 * bound.fraction) + "%"; },
          [](Lossless) { return std::string("max_error=0"); },
      },
      mode);
}

}  // namespace

std::string to_lowercase(std::string text) {
  for (char& character : text) {
    if ('A' <= character && character <= 'Z') character += 'a' - 'A';
  }
  return text;
}

OptionMap parse_option_string(const std::string& line) {
  OptionMap options;
  std::istringstream stream(line);
  for (std::string token; stream >> token;) {
    const size_t separator = token.find('=');
    if (separator == 0 || separator + 1 == token.size())
      throw_invalid_option("options", "key=value, with spaces only between them", line);
    options[token.substr(0, separator)] = separator == token.npos ? "true" : token.substr(separator + 1);
  }
  return options;
}

bool parse_flag(const std::string& key, const std::string& value) {
  if (value == "0" || value == "1") return value == "1";
  const std::optional<bool> flag = try_parse_boolean(value);
  if (!flag) throw_invalid_option(key, "true or false", value);
  return *flag;
}

Mode parse_max_error(const std::string& value) {
  std::string digits = trim_whitespace(value);
  const bool is_percentage = digits.ends_with('%');
  if (is_percentage) digits.pop_back();
  const double number = try_parse_number<double>(digits).value_or(NAN);
  if (!(number >= 0 && std::isfinite(number)))
    throw_invalid_option("max_error", "a finite number from 0 up, or a percentage of the range such as '0.1%'", value);
  if (is_percentage) return RangeRelativeBound{number / 100};
  return select_mode(number);
}

VariableConfig::Description VariableConfig::describe_layout(const Layout& layout) {
  Indices periodic_axes;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.periodic >> axis & 1) periodic_axes.push_back(axis);
  }
  return {{"dtype", format_dtype(layout.type)},
          {"shape", format_indices(layout.shape)},
          {"scale", format_indices(layout.scale)},
          {"filter", layout.filter == Filter::mean ? "mean" : "trilinear"},
          {"periodic", format_indices(periodic_axes)}};
}

VariableConfig::Description VariableConfig::describe() const {
  Description description = describe_layout(global_layout);
  description.emplace_back("exact", codec.exact ? "true" : "false");
  description.emplace_back("quality", format_mode(codec.mode));
  description.emplace_back("effort", kEffortNames[int(codec.effort)]);
  description.emplace_back("keyframe_interval", std::to_string(codec.keyframe_interval));
  description.emplace_back("attrs", attributes_json);
  return description;
}

std::optional<std::string> VariableConfig::find_difference(const Description& first, const Description& second) {
  const auto [first_entry, second_entry] = std::ranges::mismatch(first, second);
  if (first_entry == first.end() || second_entry == second.end()) return std::nullopt;
  const auto format_value = [](const std::string& value) { return value.empty() ? "none" : value; };
  return concat(first_entry->first, " ", format_value(first_entry->second), " and ",
                format_value(second_entry->second));
}

void VariableOptions::parse(const OptionMap& options) {
  // A quality option replaces an inherited one, but two in one call contradict each other.
  std::optional<std::pair<std::string, Mode>> quality_option;
  for (const auto& [key, value] : options) {
    const std::optional<Mode> mode = parse_quality_option(key, value);
    if (!mode) {
      parse_option(key, value);
    } else if (!quality_option || std::holds_alternative<Downsampled>(quality_option->second)) {
      quality_option.emplace(key, *mode);
    } else if (!std::holds_alternative<Downsampled>(*mode)) {
      throw_invalid_argument(concat(quality_option->first, " and ", key, " both set the quality: give only one"));
    }
  }
  if (quality_option) requested_mode_ = quality_option->second;
  if (!codec_.exact || !options.contains("exact") || !requested_mode_) return;
  if (!std::holds_alternative<TargetPsnr>(*requested_mode_) && !std::holds_alternative<TargetRatio>(*requested_mode_))
    return;
  if (quality_option) {
    throw_invalid_argument(
        concat("exact keeps only a coarse grid, so it cannot meet ", quality_option->first, ": give only one"));
  }
  requested_mode_.reset();
}

Mode VariableOptions::get_mode() const {
  Mode mode = requested_mode_.value_or(codec_.exact ? Mode(Downsampled{}) : TargetPsnr{.is_default = true});
  if (auto* target = std::get_if<TargetPsnr>(&mode)) target->value_range = value_range_;
  return mode;
}

void VariableOptions::parse_option(const std::string& key, const std::string& value) {
  if (key == "scale") {
    scale_ = parse_scale(value);
    has_scale_per_axis_ = value.find(',') != value.npos;
  } else if (key == "filter") {
    if (value != "mean" && value != "trilinear") throw_invalid_option(key, "'mean' or 'trilinear'", value);
    filter_ = value == "mean" ? Filter::mean : Filter::trilinear;
  } else if (key == "exact") {
    codec_.exact = parse_flag(key, value);
  } else if (key == "periodic") {
    check_periodic_syntax(value);
    periodic_ = value;
  } else if (key == "value_range") {
    value_range_ = parse_number(key, value, std::numeric_limits<double>::denorm_min(),
                                std::numeric_limits<double>::max(), "a positive, finite number");
  } else if (key == "effort") {
    codec_.effort = parse_effort(value);
  } else if (key == "keyframe_interval") {
    codec_.keyframe_interval = parse_keyframe_interval(value);
  } else if (key == "fill_value") {
    fill_value_ = try_parse_number<double>(value);
    if (!fill_value_) throw_invalid_option(key, "a number", value);
  } else if (key == "order") {
    const std::string order = to_lowercase(value);
    if (order != "c" && order != "fortran") throw_invalid_option(key, "'c' or 'fortran'", value);
    is_fortran_order = order == "fortran";
  } else {
    throw_invalid_argument(concat("there is no option '", key, "' here"));
  }
}

// Returns one bit for each periodic axis, in C order.
std::uint8_t VariableOptions::get_periodic_mask(Index axis_count) const {
  if (const auto all_periodic = try_parse_boolean(periodic_)) return *all_periodic ? (1 << axis_count) - 1 : 0;
  const std::vector<std::string> items = split_at_commas(periodic_);
  unsigned mask = 0;
  const auto add_axis = [&](Index axis) { mask |= 1u << (is_fortran_order ? axis_count - 1 - axis : axis); };
  for (Index index = 0; index < std::ssize(items); ++index) {
    if (const auto is_periodic = try_parse_boolean(items[index])) {
      if (std::ssize(items) != axis_count)
        throw_invalid_option("periodic", concat("one flag for each of ", axis_count, " axes"), periodic_);
      if (*is_periodic) add_axis(index);
      continue;
    }
    const Index axis = *try_parse_number<Index>(items[index]);
    if (is_fortran_order ? axis < 1 || axis > axis_count : axis < -axis_count || axis >= axis_count)
      throw_invalid_argument(
          concat("periodic ", periodic_, " names an axis that an array with ", axis_count, " axes lacks"));
    add_axis((axis - is_fortran_order + axis_count) % axis_count);
  }
  return mask;
}

VariableConfig VariableOptions::resolve(ScalarType type, const Indices& shape, Attributes attributes) const {
  Layout layout{type, filter_, shape, Indices(shape.size()), shape, Layout::expand_scale(type, shape, scale_[0])};
  if (has_scale_per_axis_ && type.kind == 'f' && !shape.empty()) layout.scale = scale_;
  if (is_fortran_order && has_scale_per_axis_) std::ranges::reverse(layout.scale);
  for (auto& [key, attribute] : attributes) {
    if (is_fortran_order && (key == "origin" || key == "spacing")) std::ranges::reverse(attribute.items);
  }
  layout.validate();
  if (fill_value_ && type.kind == 'f') declare_fill_value(attributes, *fill_value_, type);
  if (fill_value_ && can_hold_integer(type, *fill_value_))
    declare_fill_value(attributes, std::int64_t(*fill_value_), type);

  CodecConfig codec;  // A variable that is not downsampled is stored losslessly, and ignores the codec options.
  if (layout.is_reduced()) {
    layout.periodic = get_periodic_mask(shape.size());
    codec = codec_;
    codec.mode = get_mode();
  }
  codec.missing_rule = get_missing_rule(attributes);
  return {layout, codec, serialize_attributes(attributes)};
}

}  // namespace insitu
