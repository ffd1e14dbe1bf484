// Predicts the bytes, other than frames, that count against a variable's ratio.
#include <cmath>

#include "format/container/packet.hpp"
#include "writer/writer.hpp"

namespace insitu {
namespace {

// Upper limits on the bytes that a run's files hold besides packets.
constexpr Index kSessionOverhead = 680;
constexpr Index kEngineStepOverhead = 295;
constexpr Index kParallelRankOverhead = 200;  // In each step, if all ranks write.
constexpr double kCoalescedOverheadFraction = 0.003;

}  // namespace

// The variables of `step` share the bytes that belong to none of them.
OverheadBytes Writer::get_overhead_bytes(const Step& step, const std::string& name) const {
  const Index raw_bytes = step.count_deferred_bytes(name);
  const double ratio = step.global_variables.at(name).descriptor->ratio;
  const Index variable_count = std::ssize(step.global_variables);
  StepHeader header = step.header;
  const auto get_header_size = [&](const std::string& packet_name, Index variable_step, const std::string& attributes) {
    const Index max_body_size = std::max<Index>(raw_bytes, 1 << 14);
    const Packet packet{step_count_, variable_step, variable_count, step.time,
                        packet_name, attributes,    max_body_size,  false};
    return std::ssize(packet.serialize_header());
  };
  const bool is_root = collectives_.is_root();
  const bool is_parallel = transport_->is_parallel();
  const Index variable_step = header.variable_steps.at(name);
  const Index packet_bytes = get_header_size(name, variable_step, "");
  const Index engine_bytes =
      is_parallel * kParallelRankOverhead + (is_root && !transport_->coalesces_steps()) * kEngineStepOverhead;
  const Index coalesced_bytes = std::ceil(raw_bytes / ratio * kCoalescedOverheadFraction);
  const Index recurring_bytes = ceil_div(engine_bytes, variable_count) + coalesced_bytes +
                                (is_root || (is_parallel && raw_bytes > 0)) * packet_bytes;
  if (!is_root) return {recurring_bytes, 0};

  Index session_bytes = step_count_ == 0 ? kSessionOverhead + transport_->coalesces_steps() * kEngineStepOverhead : 0;
  if (const std::string& json = header.attributes_json[""]; !json.empty())
    session_bytes += get_header_size("", step_count_, json);
  const Index attribute_bytes = get_header_size(name, variable_step, header.attributes_json[name]) - packet_bytes;
  return {recurring_bytes, ceil_div(session_bytes, variable_count) + attribute_bytes};
}

}  // namespace insitu
