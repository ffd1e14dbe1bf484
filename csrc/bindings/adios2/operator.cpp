// The ADIOS2 operator plugin. It receives one block at a time, without a step index or a global shape, so each record
// is a keyframe in a grid that ends where its block ends. See docs/plugin.md.
#include <adios2/plugin/PluginOperatorInterface.h>

#ifdef __APPLE__
#include <malloc/malloc.h>
#else
#include <malloc.h>
#endif

#include <atomic>
#include <cstdio>
#include <mutex>
#include <utility>

#include "bindings/adios2/array_order.hpp"
#include "codec/block_encoder.hpp"
#include "codec/config.hpp"
#include "codec/ratio_search.hpp"
#include "codec/reading/block_upsampling.hpp"
#include "codec/task_scheduling.hpp"
#include "kernels/cuda/field_source.hpp"
#include "kernels/cuda/pointer_query.hpp"

static_assert(ADIOS2_PLUGIN_OPERATOR_INTERFACE == 2, "this ADIOS2 has an unsupported plugin interface version");

namespace insitu {
namespace {

// The first byte of a payload. It is followed by the unmodified values (kRaw), a record, or nothing (kLost).
enum PayloadKind : char { kRaw = 'r', kCOrder = 'c', kFortranOrder = 'f', kLost = 'l' };

constexpr Index kMaxOverheadBytes = 4096;  // The amount by which a record may be larger than its block.
constexpr Index kAdios2BlockBytes = 400;   // A limit on ADIOS2's header and metadata for a block, which a ratio counts.
constexpr size_t kMaxTrackedBlocks = 1 << 16;
// The number of points from which the dimension order is first inferred, and from which it is confirmed afterwards.
constexpr Index kInitialSampleCount = 1 << 16;
constexpr Index kConfirmationSampleCount = 1 << 12;

using CaptureCallback = void (*)(const char* payload, size_t size);
thread_local CaptureCallback capture_callback = nullptr;

// Types other than float and double are stored unmodified, so only their size matters. It is 0 for unsupported types.
ScalarType to_scalar_type(adios2::DataType type) {
  using enum adios2::DataType;
  if (type == Float) return {'f', 4};
  if (type == Double) return {'f', 8};
  if (type == Int8 || type == UInt8 || type == Char) return {'u', 1};
  if (type == Int16 || type == UInt16) return {'u', 2};
  if (type == Int32 || type == UInt32) return {'u', 4};
  if (type == Int64 || type == UInt64 || type == FloatComplex) return {'u', 8};
  if (type == LongDouble) return {'u', sizeof(long double)};
  if (type == DoubleComplex) return {'u', 16};
  return {'u', 0};
}

// Throws if `byte_count` bytes do not fit in `output`. ADIOS2 does not pass the size of that buffer, but it is a
// separate heap allocation with the size of the block in the file's metadata.
void check_capacity(char* output, size_t byte_count) {
#ifdef __APPLE__
  const size_t capacity = malloc_size(output);
#else
  const size_t capacity = malloc_usable_size(output);
#endif
  if (byte_count > capacity)
    throw CorruptRecordError(
        concat("its payload of ", byte_count, " bytes is larger than the block in ADIOS2's metadata"));
}

// If the contiguous array `values` is on a GPU, copies its `byte_count` bytes to `buffer` and points `values` there.
void move_to_host(ArrayView& values, Index byte_count, Bytes& buffer) {
  if (!values.device) return;
  buffer = download_bytes(values.data, byte_count);
  values.data = buffer.data();
  values.device.reset();
}

// The state of a block that persists across steps and files.
struct BlockHistory {
  std::atomic<Index> step_count = 0;  // It selects the sample tiles.
  std::atomic<bool> expect_mask = false;
  std::atomic<double> psnr = TargetPsnr::kDefault;  // Where the next RatioSearch starts.
};

std::shared_ptr<BlockHistory> get_block_history(const std::string& variable_name, const Indices& start) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, Indices>, std::shared_ptr<BlockHistory>> histories;
  const std::lock_guard lock(mutex);
  if (histories.size() > kMaxTrackedBlocks) histories.clear();
  std::shared_ptr<BlockHistory>& history = histories[{variable_name, start}];
  if (!history) history = std::make_shared<BlockHistory>();
  return history;
}

// Returns the best record of `values` that fits `ratio`. `encoder` is left as the last trial leaves it.
Bytes encode_within_ratio(BlockEncoder& encoder, const ArrayView& values, Index step, double ratio,
                          BlockHistory& history) {
  const BlockEncoder initial_encoder = encoder;
  Bytes latest;
  Bytes kept;
  const auto encode_trial = [&](const Mode& mode) {
    encoder = initial_encoder;
    latest = encoder.encode(values, step, mode);
    return std::ssize(latest);
  };
  const Layout& layout = initial_encoder.get_layout();
  const Index budget = layout.size() * layout.type.size / ratio;
  double psnr = history.psnr;
  const RatioSearch search{encode_trial, [&] { kept = std::move(latest); }};
  const Index byte_count = kAdios2BlockBytes + search.run(budget - kAdios2BlockBytes, psnr);
  if (byte_count > budget)
    throw_invalid_argument(
        concat("ratio=", ratio, " allows a block ", budget, " bytes, but its headers take ", byte_count));
  history.psnr = psnr;
  return kept;
}

// A table has one long axis, such as N x 3 particle positions. It is no grid, so the default quality keeps it exactly.
bool is_protected_table(const VariableConfig& config) {
  const auto* target = std::get_if<TargetPsnr>(&config.codec.mode);
  return target && target->is_default && config.global_layout.get_spatial_axes().size() == 1;
}

class Operator : public adios2::plugin::PluginOperatorInterface {
 public:
  using PluginOperatorInterface::PluginOperatorInterface;

  void AddExtraParameters(const adios2::Params& parameters) override {
    if (parameters.contains("VariableName")) variable_name_ = parameters.at("VariableName");
  }
  size_t GetEstimatedSize(size_t value_count, size_t value_size, size_t, const size_t*) const override {
    return sizeof(PayloadKind) + value_count * value_size + kMaxOverheadBytes;
  }
  bool IsDataTypeValid(adios2::DataType type) const override { return to_scalar_type(type).size > 0; }

  // This function must not throw, because ADIOS2 does not recover from an exception here.
  size_t Operate(const char* data, const adios2::Dims& start, const adios2::Dims& count, adios2::DataType data_type,
                 char* output) override try {
    const ScalarType type = to_scalar_type(data_type);
    Index byte_count = type.size;
    for (const size_t length : count) byte_count *= length;
    ArrayView values{data, {}};
    if (byte_count > 0) values.device = find_device(data, 0);
    Bytes host_buffer;
    if (!is_built_with_cuda()) move_to_host(values, byte_count, host_buffer);
    Bytes record;
    try {
      if (byte_count > 0 && type.kind == 'f' && count.size() > 1)
        record = encode_block(values, type, {start.begin(), start.end()}, {count.begin(), count.end()});
    } catch (const std::exception& error) {
      if (!std::exchange(has_warned_, true))
        std::fprintf(stderr, "the insitu-sr plugin leaves '%s' unreduced: %s\n", variable_name_.c_str(), error.what());
    }
    ByteSpan body = record;
    output[0] = options_.is_fortran_order ? kFortranOrder : kCOrder;
    if (record.empty() || std::ssize(record) > byte_count + kMaxOverheadBytes) {
      move_to_host(values, byte_count, host_buffer);
      body = ByteSpan(static_cast<const std::uint8_t*>(values.data), byte_count);
      output[0] = kRaw;
    }
    std::ranges::copy(body, output + sizeof(PayloadKind));
    return sizeof(PayloadKind) + body.size();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "the insitu-sr plugin lost a block of '%s': %s\n", variable_name_.c_str(), error.what());
    output[0] = kLost;
    return sizeof(PayloadKind);
  }

  size_t InverseOperate(const char* payload, size_t payload_size, char* output) override {
    if (payload_size == 0) throw CorruptRecordError("the operator's payload size is 0");
    if (capture_callback) {
      capture_callback(payload, payload_size);
      return 1;
    }
    if (payload[0] == kLost) throw std::runtime_error("the insitu-sr plugin could not read this block at write time");
    ByteSpan values =
        ByteSpan(reinterpret_cast<const std::uint8_t*>(payload), payload_size).subspan(sizeof(PayloadKind));
    Bytes upsampled_values;
    if (payload[0] == kRaw) {
      check_capacity(output, values.size());
    } else {
      const Record record(values);
      check_capacity(output, record.layout.size() * record.layout.type.size);
      upsampled_values = upsample_record(record);
      values = upsampled_values;
    }
    std::ranges::copy(values, output);
    return std::max<size_t>(values.size(), 1);  // To ADIOS2, 0 means that the operator was not applied.
  }

 private:
  // Sets `options_` and `thread_count_`.
  void parse_parameters() {
    OptionMap parameters;
    for (const auto& [key, value] : m_Parameters) parameters[to_lowercase(key)] = value;
    for (const char* key : {"pluginname", "pluginlibrary", "verbose"}) parameters.erase(key);
    if (!parameters.contains("order"))
      throw_invalid_argument("the parameter order is required: c or fortran, as the program's arrays are");
    if (parameters.contains("filter") && parameters["filter"] != "mean")
      throw_invalid_argument("the filter must be mean, not '" + parameters["filter"] + "'");
    if (parameters.contains("max_error") && needs_global_ranges(parse_max_error(parameters["max_error"])))
      throw_invalid_argument("max_error must be absolute, not '" + parameters["max_error"] + "'");
    const auto threads = parameters.extract("threads");
    thread_count_ = threads ? parse_thread_count(threads.mapped()) : 1;
    options_ = {};
    options_.parse(parameters);
  }

  // Returns the configuration of a grid that ends where the block ends. `start` and `count` are in C order.
  VariableConfig resolve_config(ScalarType type, const Indices& start, const Indices& count) const {
    Indices shape = start;
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += count[axis];
    return options_.resolve(type, shape, {});
  }

  Layout resolve_block_layout(ScalarType type, const Indices& start, const Indices& count) const {
    return resolve_config(type, start, count).global_layout.make_block_layout(start, count);
  }

  // Updates `is_fastest_first_` from a column-major block, whose `start` and `count` are in ADIOS2's order. A block
  // that fits both orders keeps the previous result. The reader always positions records by ADIOS2's metadata.
  void infer_dimension_order(ArrayView values, ScalarType type, const Indices& start, const Indices& count) {
    const Indices reversed_start(start.rbegin(), start.rend());
    const Indices reversed_count(count.rbegin(), count.rend());
    if (count == reversed_count || (values.device && is_fastest_first_.has_value())) return;
    const Layout layout = resolve_block_layout(type, start, count);
    const Layout reversed_layout = resolve_block_layout(type, reversed_start, reversed_count);
    if (!layout.is_reduced() || !reversed_layout.is_reduced()) return;
    Bytes host_buffer;
    move_to_host(values, layout.size() * type.size, host_buffer);
    const Index sample_count = is_fastest_first_.has_value() ? kConfirmationSampleCount : kInitialSampleCount;
    const std::optional<bool> result = compare_smoothness(values.data, reversed_layout, layout, sample_count);
    if (result.has_value()) is_fastest_first_ = result;
  }

  // Returns the block's record, or an empty buffer if its values are stored unmodified.
  Bytes encode_block(ArrayView& values, ScalarType type, Indices start, Indices count) {
    parse_parameters();
    const ThreadLimit thread_limit(thread_count_);
    start.resize(count.size());  // A local or joined array has no start.
    if (options_.is_fortran_order) infer_dimension_order(values, type, start, count);
    if (options_.is_fortran_order && is_fastest_first_.value_or(true)) {
      std::ranges::reverse(start);
      std::ranges::reverse(count);
    }
    const VariableConfig config = resolve_config(type, start, count);
    if (!config.global_layout.is_reduced() || is_protected_table(config)) return {};
    values.stride = get_contiguous_strides(count);
    const std::shared_ptr<BlockHistory> history = get_block_history(variable_name_, start);
    BlockEncoder encoder(config.global_layout.make_block_layout(start, count), config.codec,
                         BlockEncoder::Stateless{history->expect_mask});
    const Index step = history->step_count++;
    const auto* target = std::get_if<TargetRatio>(&config.codec.mode);
    Bytes record = target ? encode_within_ratio(encoder, values, step, target->ratio, *history)
                          : encoder.encode(values, step, config.codec.mode);
    history->expect_mask = encoder.expects_mask();
    return record;
  }

  VariableOptions options_;
  int thread_count_ = 1;
  bool has_warned_ = false;
  std::optional<bool> is_fastest_first_;  // Empty until a block shows the order. See array_order.hpp.
  std::string variable_name_;
};

}  // namespace
}  // namespace insitu

#pragma GCC visibility push(default)
extern "C" {
adios2::plugin::PluginOperatorInterface* OperatorCreate(const adios2::Params& parameters) {
  return new insitu::Operator(parameters);
}
void OperatorDestroy(adios2::plugin::PluginOperatorInterface* plugin) { delete plugin; }

// While `callback` is not null, reads on this thread pass each payload to it instead of decoding the payload.
void insitu_sr_capture(insitu::CaptureCallback callback) { insitu::capture_callback = callback; }
}
#pragma GCC visibility pop
