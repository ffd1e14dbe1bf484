#include "writer/session/engine_parameters.hpp"

#include "codec/config.hpp"

namespace insitu {
namespace {

bool is_disabled(const std::string& value) {
  return value == "false" || value == "off" || value == "no" || value == "sync";
}

// `key` and `value` are in lower case. Returns nothing if the parameter is safe.
std::optional<std::string> find_data_loss_risk(const std::string& key, const std::string& value, bool is_stream_only) {
  if (key == "asyncwrite" && !is_disabled(value)) return "a step would end before it is in the file";
  if ((key == "burstbufferpath" && !value.empty()) || (key == "nodelocal" && !is_disabled(value)) ||
      (key == "datafiletransport" && value != "posix"))
    return "a finished step would not be in the run's directory";
  if (!is_stream_only) return std::nullopt;
  const bool is_zero = value.find_first_not_of('0') == value.npos;
  if ((key == "queuefullpolicy" && value != "block") || (key == "stepdistributionmode" && value != "alltoall") ||
      ((key == "rendezvousreadercount" || key == "queuelimit") && is_zero))
    return "with disk=False, steps that the reader misses would be lost with no error";
  return std::nullopt;
}

// Matches keys case-insensitively, and keeps the spelling in `parameters`, because SST's keys are case-sensitive.
OptionMap apply_overrides(OptionMap parameters, const OptionMap& overrides) {
  const auto get_lowercase_key = [](const auto& entry) { return to_lowercase(entry.first); };
  for (const auto& [key, value] : overrides) {
    const auto match = std::ranges::find(parameters, to_lowercase(key), get_lowercase_key);
    parameters[match == parameters.end() ? key : match->first] = value;
  }
  return parameters;
}

}  // namespace

void check_engine_parameters(const OptionMap& parameters, bool is_stream_only) {
  for (const auto& [key, value] : parameters) {
    if (const auto risk = find_data_loss_risk(to_lowercase(key), to_lowercase(value), is_stream_only))
      throw_invalid_argument("the engine parameter " + key + "=" + value + " is not supported: " + *risk);
  }
}

OptionMap get_compact_bp5_parameters() { return {{"StripeSize", "1"}, {"StatsLevel", "0"}}; }

OptionMap get_file_parameters(const OptionMap& user_parameters, Backend& backend) {
  OptionMap defaults = get_compact_bp5_parameters();
  defaults["BufferChunkSize"] = "1MB";  // Records are small.
  OptionMap overrides = user_parameters;
  // In this mode ADIOS2 recreates the directory in the first step, which deletes the run's marker.
  const auto is_size_based = [](const auto& entry) {
    return to_lowercase(entry.first) == "aggregationtype" && to_lowercase(entry.second) == "datasizebased";
  };
  if (std::erase_if(overrides, is_size_based) && backend.rank == 0)
    backend.log_warning("the default aggregation is used in place of AggregationType=DataSizeBased");
  return apply_overrides(defaults, overrides);
}

OptionMap get_sst_parameters() { return {{"NetworkInterface", "lo"}, {"DataTransport", "WAN"}}; }

OptionMap get_sst_writer_parameters(const OptionMap& user_parameters, bool is_stream_only) {
  OptionMap defaults = get_sst_parameters();
  defaults["RendezvousReaderCount"] = is_stream_only ? "1" : "0";
  defaults["QueueFullPolicy"] = is_stream_only ? "Block" : "Discard";
  defaults["QueueLimit"] = "16";
  return apply_overrides(defaults, user_parameters);
}

}  // namespace insitu
