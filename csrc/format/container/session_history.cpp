#include "format/container/session_history.hpp"

#include <cmath>

#include "format/attribute_check.hpp"
#include "format/container/frame.hpp"
#include "format/container/packet.hpp"
#include "format/container/run_directory.hpp"
#include "format/container/step_merger.hpp"
#include "format/index/mapped_file.hpp"
#include "format/index/step_index.hpp"
#include "format/record.hpp"

namespace insitu {
namespace {

constexpr char kDataFilePrefix[] = "data.";

// Returns the layout of the first record of `packet` in `file`, or nullopt if that record is corrupt.
std::optional<Layout> read_first_layout(ByteSpan file, const Packet& packet, Compressor& compressor) try {
  ByteReader in{file.subspan(packet.offset, packet.size)};
  if (packet.is_single_record) return Record(in.remaining).layout;
  const Frame frame = Frame::read(in);
  if (frame.kind == Frame::Kind::plain) return Record(frame.body).layout;
  const Bytes contents = compressor.decompress(frame.body);
  if (frame.kind == Frame::Kind::compressed) return Record(contents).layout;
  const std::vector<Bytes> records = unbundle_records(contents);
  return records.empty() ? std::nullopt : std::optional(Record(records.front()).layout);
} catch (const std::exception& error) {
  if (CollectiveError::from_exception(error).is_invalid_argument()) return std::nullopt;
  throw;
}

// Merges a session's `time_by_step` into the `times` of the sessions before it.
void merge_times(const std::map<Index, double>& time_by_step, std::vector<double>& times) {
  StepMerger merger(times);
  std::vector<double> session_times;
  for (const auto& [step, time] : time_by_step) {
    session_times.push_back(time);
    merger.add_step(time);
  }
  merger.finish();
  std::vector<double> merged_times(times.begin(), times.begin() + merger.get_prefix_length());
  for (const auto& [earlier_index, session_index] : merger.take_steps()) {
    merged_times.push_back(session_index ? session_times[*session_index] : times[*earlier_index]);
  }
  times = std::move(merged_times);
}

// Returns the index of the session in `directory` if all ranks wrote it and it omits no step before its last.
std::vector<IndexedStep> read_parallel_index(const Path& directory) {
  if (!std::filesystem::exists(directory / kStepIndexFileName)) return {};
  std::vector<IndexedStep> steps = IndexedStep::read_all(MappedFile(directory / kStepIndexFileName).get_bytes()).first;
  if (steps.empty() || !steps.back().is_parallel || steps.back().step + 1 != std::ssize(steps)) return {};
  return steps;
}

// Adds the session in `directory` to `history`.
void add_session(const Path& directory, Compressor& compressor, SessionHistory& history) {
  std::map<std::string, Index> step_counts;
  std::map<Index, double> time_by_step;
  const auto add_data_file = [&](const Path& path) {
    const MappedFile file(path);
    for (const Packet& packet : Packet::scan_file(file.get_bytes())) {
      time_by_step[packet.step] = packet.time;
      std::string& attributes = history.earlier_attributes[packet.name];
      if (!packet.attributes.empty()) attributes = merge_attributes(attributes, packet.attributes);
      if (packet.name.empty()) continue;
      step_counts[packet.name] = std::max(step_counts[packet.name], packet.variable_step + 1);
      auto& layout = history.variables[packet.name].layout;
      if (!layout) layout = read_first_layout(file.get_bytes(), packet, compressor);
    }
  };
  // The first file has all attributes. Once the scanned files account for the index, the others would add nothing.
  const std::vector<IndexedStep> indexed_steps = read_parallel_index(directory);
  const auto is_known = [&](const IndexedStep& step) {
    return std::ranges::all_of(step.variables, [&](const IndexedVariable& variable) {
      const auto count = step_counts.find(variable.name);
      return count != step_counts.end() && count->second > variable.variable_step &&
             history.variables[variable.name].layout;
    });
  };
  for (const auto& [file_index, path] : list_numbered_entries(directory, kDataFilePrefix)) {
    add_data_file(path);
    const bool has_same_steps = !indexed_steps.empty() && time_by_step.size() == indexed_steps.size();
    if (has_same_steps && std::ranges::all_of(indexed_steps, is_known)) break;
  }
  for (const auto& [step, time] : time_by_step) {
    history.default_first_time =
        std::max({history.default_first_time, std::floor(time) + 1, std::nextafter(time, INFINITY)});
  }
  for (const auto& [name, step_count] : step_counts) history.variables[name].step_count += step_count;
  merge_times(time_by_step, history.earlier_times);
  if (!step_counts.empty()) history.is_format_1 = list_numbered_entries(directory, kMarkerPrefix).contains(1);
}

}  // namespace

SessionHistory SessionHistory::read(const Path& run_path, const Path& session_path, Compressor& compressor) {
  SessionHistory history{session_path};
  auto directories = list_numbered_entries(run_path, kSessionPrefix);
  directories[0] = run_path;
  for (const auto& [session_index, directory] : directories) {
    if (directory != session_path) add_session(directory, compressor, history);
  }
  return history;
}

void SessionHistory::check_attributes(const std::string& name, const std::string& attributes) const {
  if (!earlier_attributes.contains(name)) return;
  std::string earlier_json = earlier_attributes.at(name);
  // Format 1 does not record the fill value of an array that is not downsampled.
  if (is_format_1 && !name.empty() && variables.at(name).layout && !variables.at(name).layout->is_reduced()) {
    earlier_json = merge_attributes(earlier_json, attributes);
  }
  check_attributes_unchanged(name, earlier_json, attributes);
}

Bytes SessionHistory::serialize() const {
  ByteWriter out;
  out.write_string(directory.native());
  out.write_fixed(default_first_time);
  for (const auto& [name, variable] : variables) {
    out.write_string(name);
    out.write_varint(variable.step_count);
    out.write_varint(variable.layout.has_value());
    if (variable.layout) variable.layout->write(out);
  }
  return std::move(out.bytes);
}

SessionHistory SessionHistory::deserialize(ByteSpan bytes) {
  ByteReader in{bytes};
  SessionHistory history{in.read_string(), in.read_fixed<double>()};
  while (!in.remaining.empty()) {
    VariableHistory& variable = history.variables[in.read_string()];
    variable.step_count = in.read_varint("step count");
    if (in.read_varint("layout flag")) variable.layout = Layout::read(in);
  }
  return history;
}

}  // namespace insitu
