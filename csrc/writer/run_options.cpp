#include "writer/run_options.hpp"

#include <charconv>

#include "codec/config.hpp"
#include "codec/task_scheduling.hpp"
#include "writer/session/engine_parameters.hpp"

namespace insitu {
namespace {

constexpr std::string_view kEngineParameterPrefix = "adios2.";

std::optional<std::string> extract_option(OptionMap& options, const std::string& key) {
  const auto node = options.extract(key);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

OptionMap extract_engine_parameters(OptionMap& options) {
  OptionMap parameters;
  for (const auto& [key, value] : options) {
    if (key.starts_with(kEngineParameterPrefix)) parameters[key.substr(kEngineParameterPrefix.size())] = value;
  }
  std::erase_if(options, [](const auto& entry) { return entry.first.starts_with(kEngineParameterPrefix); });
  return parameters;
}

double parse_timeout(const std::string& text) {
  double seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc{} || end != text.data() + text.size() || !(seconds > 0))
    throw_invalid_argument("timeout must be a positive number of seconds, or inf, not '" + text + "'");
  return seconds;
}

}  // namespace

RunOptions extract_run_options(OptionMap& options) {
  RunOptions result;
  result.has_file = parse_flag("disk", extract_option(options, "disk").value_or("true"));
  result.is_asynchronous = parse_flag("asynchronous", extract_option(options, "asynchronous").value_or("false"));
  result.thread_count = parse_thread_count(extract_option(options, "threads").value_or("1"));
  if (const auto timeout = extract_option(options, "timeout")) result.timeout_seconds = parse_timeout(*timeout);

  const std::string mode = extract_option(options, "mode").value_or(result.open_mode);
  if (mode != "x" && mode != "w" && mode != "a")
    throw_invalid_argument("mode must be 'x' (a new run), 'w' (replace) or 'a' (continue), not '" + mode + "'");
  result.open_mode = mode;

  const std::string engine = extract_option(options, "engine").value_or("BP5");
  result.has_stream = to_lowercase(engine) == "sst";
  if (!result.has_stream && to_lowercase(engine) != "bp5")
    throw_invalid_argument("engine must be 'BP5' or 'SST', not '" + engine + "'");
  if (!result.has_stream && !result.has_file)
    throw_invalid_argument("disk=False requires the engine 'SST', not '" + engine + "'");

  result.engine_parameters = extract_engine_parameters(options);
  check_engine_parameters(result.engine_parameters, !result.has_file);
  return result;
}

}  // namespace insitu
