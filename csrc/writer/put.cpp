// The methods of Writer that validate blocks, and encode or capture them.
#include <cmath>

#include "codec/task_scheduling.hpp"
#include "writer/writer.hpp"

namespace insitu {
namespace {

constexpr Index kMaxNameLength = 1000;  // In characters.
constexpr size_t kMaxQuotedNameBytes = 1100;
constexpr Index kMaxQueuedValuesPerThread = 8 * kTileGroupSize;  // In a synchronous writer.

bool is_utf8_lead_byte(char byte) { return (byte & 0xc0) != 0x80; }

void check_variable_name(const std::string& name) {
  const bool has_only_slashes = name.find_first_not_of('/') == name.npos;
  if (has_only_slashes || !is_printable(name) || std::ranges::count_if(name, is_utf8_lead_byte) > kMaxNameLength) {
    throw_invalid_argument("a variable's name must be printable text of at most 1,000 characters, not '" +
                           name.substr(0, kMaxQuotedNameBytes) + "'");
  }
}

// Sets the defaults of `request.shape` and `request.start`, and checks that the block lies inside the shape.
void resolve_block_position(PutRequest& request) {
  const Indices& count = request.count;
  if (!request.shape && request.start) throw_invalid_argument("start needs shape, the size of the global grid");
  if (!request.shape) request.shape = count;
  const Indices& shape = *request.shape;
  const bool is_empty = std::ranges::count(count, 0) > 0;
  if (!request.start && shape.size() == count.size() && shape != count && !is_empty) {
    throw_invalid_argument("the block " + format_indices(count) + " differs from the shape " + format_indices(shape) +
                           ", so it needs start");
  }
  if (!request.start) request.start = Indices(count.size());
  Layout{request.type, Filter::mean, shape, *request.start, count, Indices(shape.size(), 1)}.validate();
}

bool is_positions_attribute(const Attributes::value_type& entry) {
  return entry.first.starts_with(kPositionsAttributePrefix);
}

// Checks the attributes that hold the point coordinates of an axis of `shape`.
void check_positions(const Attributes& attributes, const Indices& shape) {
  for (const auto& entry : attributes) {
    if (!is_positions_attribute(entry)) continue;
    const std::string axis_name = entry.first.substr(std::size(kPositionsAttributePrefix) - 1);
    size_t axis = 0;
    while (axis < shape.size() && std::to_string(axis) != axis_name) ++axis;
    if (axis == shape.size())
      throw_invalid_argument(concat("coords names axis ", axis_name, ", but the shape is ", format_indices(shape)));
    std::vector<double> positions;
    for (const Attribute::Item& item : entry.second.items) {
      positions.push_back(std::visit(
          Overloaded{[](const std::string&) { return double(NAN); }, [](auto number) { return double(number); }},
          item));
    }
    if (std::ssize(positions) != shape[axis]) {
      throw_invalid_argument(
          concat("coords has ", positions.size(), " values for axis ", axis, ", whose global length is ", shape[axis]));
    }
    const bool is_monotonic = std::ranges::adjacent_find(positions, std::greater_equal{}) == positions.end() ||
                              std::ranges::adjacent_find(positions, std::less_equal{}) == positions.end();
    if (!is_monotonic || !std::ranges::all_of(positions, [](double position) { return std::isfinite(position); }))
      throw_invalid_argument(concat("coords of axis ", axis, " must be finite, and strictly increasing or decreasing"));
  }
}

// A later put may omit the coordinates or the other attributes, which then stay as in `existing`.
Attributes inherit_attributes(Attributes attributes, const Attributes& existing) {
  const bool has_positions = std::ranges::any_of(attributes, is_positions_attribute);
  const bool has_only_positions = has_positions && std::ranges::all_of(attributes, is_positions_attribute);
  for (const auto& entry : existing) {
    if (is_positions_attribute(entry) ? !has_positions : has_only_positions) attributes.insert(entry);
  }
  return attributes;
}

}  // namespace

void Writer::put(PutRequest request) {
  if (!open_step_) throw_invalid_argument("put must be called inside a step");
  const std::string& name = request.name;
  check_variable_name(name);
  try {
    add_block(request);
  } catch (const std::invalid_argument& error) {
    const bool is_pending = pending_step_ && pending_step_->local_variables.contains(name);
    if (!variable_step_counts_.contains(name) && !is_pending && !open_step_->local_variables.contains(name))
      variables_.erase(name);
    throw_invalid_argument("variable '" + name + "': " + error.what());
  }
}

double Writer::get_fill_value(const std::string& name, const OptionMap& options,
                              const std::optional<Attributes>& attributes) const {
  if (variables_.contains(name)) return variables_.at(name)->config.codec.missing_rule.get_fill_value();
  VariableOptions variable_options = default_options_;
  variable_options.parse(options);
  return variable_options.get_fill_value(attributes.value_or(Attributes{}));
}

std::shared_ptr<const Variable> Writer::get_or_create_variable(const PutRequest& request) {
  const auto entry = variables_.find(request.name);
  const std::shared_ptr<const Variable> existing = entry == variables_.end() ? nullptr : entry->second;
  if (existing && request.options.empty() && !request.attributes) {
    const Layout& layout = existing->config.global_layout;
    if (request.type == layout.type && *request.shape == layout.shape) return existing;
  }

  VariableOptions options = existing ? existing->options : default_options_;
  options.parse(request.options);
  if (options.is_fortran_order != default_options_.is_fortran_order)
    throw_invalid_argument("order is an option of the writer, not of a put");
  Attributes attributes = request.attributes.value_or(existing ? existing->attributes : Attributes{});
  if (existing) attributes = inherit_attributes(std::move(attributes), existing->attributes);
  if (!existing) check_positions(attributes, *request.shape);
  const VariableConfig config = options.resolve(request.type, *request.shape, attributes);
  if (existing) {
    if (const auto difference = VariableConfig::find_difference(existing->descriptor.description, config.describe()))
      throw_invalid_argument("it cannot change between puts, but is given both " + *difference);
    return existing;
  }

  const auto history = history_.variables.find(request.name);
  if (history != history_.variables.end() && history->second.layout) {
    const auto earlier_description = VariableConfig::describe_layout(*history->second.layout);
    if (const auto difference = VariableConfig::find_difference(earlier_description, config.describe()))
      throw_invalid_argument("the run that is continued and this put have " + *difference);
  }
  return variables_[request.name] = std::make_shared<Variable>(Variable{options, attributes, config});
}

void Writer::add_block(PutRequest& request) {
  resolve_block_position(request);
  if (default_options_.is_fortran_order) {
    for (Indices* indices : {&request.count, &request.values.stride, &*request.shape, &*request.start})
      std::ranges::reverse(*indices);
  }
  if (request.values.stride.empty()) request.values.stride = get_contiguous_strides(request.count);

  Step& step = *open_step_;
  const std::string& name = request.name;
  const std::shared_ptr<const Variable> variable = get_or_create_variable(request);
  const CodecConfig& codec = variable->config.codec;
  const Layout layout = variable->config.global_layout.make_block_layout(*request.start, request.count);
  const Mode mode = request.is_lossless || step.is_lossless ? Mode(Lossless{}) : codec.mode;
  const bool is_scalar = layout.count.empty();
  if (is_scalar) {
    if (step.scalar_frames.contains(name)) throw_invalid_argument("a scalar is put twice in one step");
    step.scalar_frames[name] = BlockSeries(layout, codec).encode(request.values, 0, mode, {}, collectives_.backend);
  } else if (layout.size() > 0) {
    layout.check_storable();
    const auto values = std::make_shared<ArrayView>(std::move(request.values));
    encode_or_queue_block({name, variable, layout, get_run_step_count(name), mode, values});
  }
  LocalVariable& local = step.local_variables.try_emplace(name, LocalVariable{variable}).first->second;
  if (!is_scalar && layout.size() > 0) local.blocks.push_back({layout.start, layout.count});
}

// `block` refers to the caller's memory, so it is captured unless it is encoded at once.
void Writer::encode_or_queue_block(QueuedBlock block) {
  Step& step = *open_step_;
  const Layout& layout = block.layout;
  const int thread_count = encoder_->get_thread_count();
  const bool is_deferred = needs_global_ranges(block.mode) &&
                           (layout.count != layout.shape || std::holds_alternative<TargetRatio>(block.mode));
  // A block that is too small to occupy all threads shares them with the next ones.
  const bool is_small = thread_count > 1 && !block.values->device && layout.size() <= thread_count * kTileGroupSize;
  if (!is_deferred && !worker_ && !is_small) {
    encoder_->encode_queued_blocks(step);  // The frames are in the order of the puts, for any number of threads.
    return encoder_->encode_block(block, step);
  }
  block.values = capturer_.capture(*block.values, layout.count, layout.type.size);
  if (is_deferred) return step.deferred_blocks.push_back(std::move(block));
  step.queued_value_count += layout.size();
  step.queued_blocks.push_back(std::move(block));
  if (!worker_ && step.queued_value_count >= thread_count * kMaxQueuedValuesPerThread)
    encoder_->encode_queued_blocks(step);
}

}  // namespace insitu
