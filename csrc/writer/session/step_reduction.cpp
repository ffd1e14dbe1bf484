#include "writer/session/step_reduction.hpp"

#include <utility>

namespace insitu {
namespace {

// A rank's squared norm is summed as a fraction of the largest one, in these units. 2^22 ranks cannot overflow.
constexpr double kFixedPointScale = 0x1p40;

// Reduces the numbers at `addresses` in place. `reduce` takes them as one vector.
template <class T, class Reduce>
void reduce_in_place(const std::vector<T*>& addresses, Reduce reduce) {
  std::vector<T> values;
  for (const T* address : addresses) values.push_back(*address);
  reduce(values);
  for (size_t index = 0; index < values.size(); ++index) *addresses[index] = values[index];
}

template <class T>
void add_addresses(std::vector<T>& values, std::vector<T*>& addresses) {
  for (T& value : values) addresses.push_back(&value);
}

}  // namespace

void StepReducer::reduce_step(StepContents& step) {
  const Backend& backend = collectives_.backend;
  Indices maxima;
  for (const auto& [name, variable] : step.variables) {
    const auto& fields = variable.summary.fields;
    maxima.push_back(fields.empty() ? 0 : fields.rbegin()->first + 1);
    maxima.push_back(std::exchange(local_decompositions_[name], variable.decomposition) != variable.decomposition);
    // These give the highest and the lowest rank that has a block.
    maxima.push_back(variable.decomposition ? backend.rank : 0);
    maxima.push_back(variable.decomposition ? backend.size - backend.rank : 0);
  }
  if (maxima.empty()) return;
  collectives_.allreduce(maxima, Reduction::max);
  for (auto maximum = maxima.begin(); auto& [name, variable] : step.variables) {
    const Index field_count = *maximum++;
    const bool has_new_blocks = *maximum++;
    const Index last_rank = *maximum++;
    const Index first_rank = backend.size - *maximum++;
    for (Index field_index = 0; field_index < field_count; ++field_index)
      variable.summary.fields.try_emplace(field_index);
    if (has_new_blocks) {
      gather_decomposition(variable, first_rank == last_rank ? std::optional<int>(first_rank) : std::nullopt);
    } else {
      variable.decomposition.reset();
    }
  }
  reduce_summaries(step);
}

void StepReducer::gather_decomposition(VariableContents& variable, std::optional<int> only_rank) {
  ByteWriter out;
  if (const auto local = std::exchange(variable.decomposition, std::nullopt)) {
    local->layout.write(out);
    out.write_varint(local->ranks.size());
    for (const Index value : local->boxes) out.write_varint(value);
  }
  Backend& backend = collectives_.backend;
  std::vector<Bytes> messages;
  if (!only_rank) {
    messages = collectives_.gather(out.bytes);
  } else if (collectives_.is_root()) {
    messages.resize(*only_rank + 1);
    messages.back() = *only_rank == 0 ? out.bytes : backend.receive(*only_rank);
  } else if (backend.rank == *only_rank) {
    backend.send(out.bytes);
  }
  for (size_t rank = 0; rank < messages.size(); ++rank) {
    if (messages[rank].empty()) continue;
    ByteReader in{messages[rank]};
    const Layout layout = Layout::read(in);
    if (!variable.decomposition) variable.decomposition = {layout, {}, {}};
    Decomposition& global = *variable.decomposition;
    global.ranks.insert(global.ranks.end(), in.read_varint("block count"), rank);
    while (!in.remaining.empty()) global.boxes.push_back(in.read_varint("box entry"));
  }
}

void StepReducer::reduce_summaries(StepContents& step) {
  std::vector<double*> maxima;
  std::vector<Index*> sums;
  std::vector<double*> norms;
  const auto add_statistics = [&](Statistics& statistics) {
    add_addresses(statistics.maxima, maxima);
    add_addresses(statistics.sums, sums);
    add_addresses(statistics.norms, norms);
  };
  for (auto& [name, variable] : step.variables) {
    sums.push_back(&variable.stored_bytes);
    add_statistics(variable.summary);
    for (auto& [field_index, field] : variable.summary.fields) add_statistics(field);
  }
  const auto reduce_maxima = [&](std::vector<double>& values) { collectives_.allreduce_max(values); };
  std::vector<double> max_norms;
  for (const double* norm : norms) max_norms.push_back(*norm);
  add_addresses(max_norms, maxima);
  reduce_in_place(maxima, reduce_maxima);
  for (auto& [name, variable] : step.variables) variable.summary.resolve_generator_ranges();
  reduce_in_place(maxima, reduce_maxima);

  Indices squares;
  for (size_t index = 0; index < norms.size(); ++index) {
    const double fraction = *norms[index] < max_norms[index] ? *norms[index] / max_norms[index] : 1;
    squares.push_back(std::llround(fraction * fraction * kFixedPointScale));
  }
  add_addresses(squares, sums);
  reduce_in_place(sums, [&](Indices& values) { collectives_.allreduce(values, Reduction::sum); });
  for (size_t index = 0; index < norms.size(); ++index)
    *norms[index] = max_norms[index] * std::sqrt(squares[index] / kFixedPointScale);
}

}  // namespace insitu
