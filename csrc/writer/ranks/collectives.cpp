#include "writer/ranks/collectives.hpp"

#include <algorithm>
#include <bit>

namespace insitu {
namespace {

constexpr size_t kFlagCount = 3;
constexpr size_t kErrorWordCount = 120;
constexpr int kRankShift = 32;

// Each word holds rank + 1 above four bytes of text, so the elementwise maximum is one rank's complete message.
void encode_error(const CollectiveError& error, int rank, std::span<std::int64_t> words) {
  std::string text = error.python_type + " " + error.what();
  text.resize(sizeof(std::uint32_t) * words.size());
  ByteReader reader{view_bytes(text)};
  for (std::int64_t& word : words) word = std::int64_t(rank + 1) << kRankShift | reader.read_fixed<std::uint32_t>();
}

CollectiveError decode_error(std::span<const std::int64_t> words) {
  ByteWriter writer;
  for (const std::int64_t word : words) writer.write_fixed<std::uint32_t>(word);
  const std::string text(writer.bytes.begin(), std::ranges::find(writer.bytes, 0));
  const std::int64_t rank = (words[0] >> kRankShift) - 1;
  const std::string python_type = text.substr(0, text.find(' '));
  const std::string cause = text.substr(text.find(' ') + 1);
  const CollectiveError error(python_type, concat(cause, " (on rank ", rank, ")"));
  if (error.is_invalid_argument() || error.is_io_error()) return error;
  return {"RuntimeError", concat("rank ", rank, " failed with ", python_type, ": ", cause)};
}

// Maps the bits of a double to an integer with the same order. The function is its own inverse.
std::int64_t flip_negative_bits(std::int64_t bits) { return bits < 0 ? bits ^ INT64_MAX : bits; }

}  // namespace

RankStatus Collectives::allreduce_status(const RankStatus& local_status) {
  if (backend.size == 1 || (allreduce_timed_out && local_status.error)) return local_status;
  std::int64_t words[kFlagCount + kErrorWordCount] = {local_status.is_closing, local_status.is_ending_step,
                                                      local_status.has_new_variables};
  const auto error_words = std::span(words).subspan(kFlagCount);
  if (local_status.error) {
    encode_error(*local_status.error, backend.rank, error_words);
    // The other ranks may be blocked in the simulation's own communication with this rank.
    allreduce_timed_out = !backend.allreduce(words, Reduction::max, timeout_seconds);
  } else {
    allreduce(words, Reduction::max);
  }
  const bool has_error = error_words[0] != 0;
  if (local_status.error || has_error) {
    // A rank that has timed out posts this allreduce without waiting, so that late ranks detect the timeout.
    std::int64_t any_timed_out[] = {allreduce_timed_out};
    const std::optional<double> timeout = allreduce_timed_out ? std::optional(0.0) : std::nullopt;
    allreduce_timed_out = !backend.allreduce(any_timed_out, Reduction::max, timeout) || any_timed_out[0];
    if (allreduce_timed_out && local_status.error) return local_status;
  }
  return {.error = has_error ? std::optional(decode_error(error_words)) : std::nullopt,
          .is_closing = words[0] != 0,
          .is_ending_step = words[1] != 0,
          .has_new_variables = words[2] != 0};
}

void Collectives::allreduce(std::span<std::int64_t> values, Reduction reduction) {
  if (backend.size == 1) return;
  allreduce_timed_out = allreduce_timed_out || !backend.allreduce(values, reduction, std::nullopt);
  if (allreduce_timed_out) throw std::runtime_error("the other ranks did not answer within the writer's timeout");
}

Bytes Collectives::share_bytes(ByteSpan local_bytes) {
  std::int64_t byte_count[] = {std::ssize(local_bytes)};
  allreduce(byte_count, Reduction::sum);
  std::vector<std::int64_t> words(byte_count[0] / sizeof(std::int64_t) + 1);
  auto* bytes = reinterpret_cast<std::uint8_t*>(words.data());
  std::ranges::copy(local_bytes, bytes);
  allreduce(words, Reduction::sum);
  return {bytes, bytes + byte_count[0]};
}

void Collectives::allreduce_max(std::vector<double>& values) {
  if (backend.size == 1) return;
  std::vector<std::int64_t> keys;
  for (const double value : values) keys.push_back(flip_negative_bits(std::bit_cast<std::int64_t>(value)));
  allreduce(keys, Reduction::max);
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = std::bit_cast<double>(flip_negative_bits(keys[index]));
}

}  // namespace insitu
