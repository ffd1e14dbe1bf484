#include "format/index/step_summary.hpp"

#include <cfloat>

namespace insitu {
namespace {

enum class NumberEncoding { omitted, repeated, float32, float64 };
constexpr int kEncodingBits = 2;
constexpr size_t kRepeatDistance = 2;  // A range often equals the one before it.

NumberEncoding choose_encoding(const std::vector<double>& numbers, size_t index, double default_value) {
  const double number = numbers[index];
  if (number == default_value) return NumberEncoding::omitted;
  if (index >= kRepeatDistance && number == numbers[index - kRepeatDistance]) return NumberEncoding::repeated;
  const bool is_float32 = std::isinf(number) || (std::abs(number) <= FLT_MAX && float(number) == number);
  return is_float32 ? NumberEncoding::float32 : NumberEncoding::float64;
}

void write_numbers(const std::vector<double>& numbers, double default_value, ByteWriter& out) {
  std::uint64_t encodings = 0;
  ByteWriter values;
  for (size_t index = 0; index < numbers.size(); ++index) {
    const NumberEncoding encoding = choose_encoding(numbers, index, default_value);
    encodings |= std::uint64_t(encoding) << kEncodingBits * index;
    if (encoding == NumberEncoding::float32) values.write_fixed<float>(numbers[index]);
    if (encoding == NumberEncoding::float64) values.write_fixed(numbers[index]);
  }
  out.write_varint(encodings);
  out.write_bytes(values.bytes);
}

// `numbers` must hold the default value.
void read_numbers(ByteReader& in, std::vector<double>& numbers) {
  const std::int64_t encodings = in.read_varint("summary number encodings");
  for (size_t index = 0; index < numbers.size(); ++index) {
    const auto encoding = NumberEncoding((encodings >> kEncodingBits * index) % (1 << kEncodingBits));
    if (encoding == NumberEncoding::float32) numbers[index] = in.read_fixed<float>();
    if (encoding == NumberEncoding::float64) numbers[index] = in.read_fixed<double>();
    if (encoding == NumberEncoding::repeated && index >= kRepeatDistance) {
      numbers[index] = numbers[index - kRepeatDistance];
    }
  }
}

}  // namespace

void Statistics::merge(const Statistics& other) {
  for (size_t index = 0; index < maxima.size(); ++index) maxima[index] = std::max(maxima[index], other.maxima[index]);
  for (size_t index = 0; index < sums.size(); ++index) sums[index] += other.sums[index];
  for (size_t index = 0; index < norms.size(); ++index) norms[index] = std::hypot(norms[index], other.norms[index]);
}

void Statistics::include_range(size_t index, Range range) {
  maxima[index] = std::max(maxima[index], -range.low);
  maxima[index + 1] = std::max(maxima[index + 1], range.high);
}

void Statistics::write(ByteWriter& out) const {
  write_numbers(maxima, -INFINITY, out);
  for (const Index sum : sums) out.write_varint(sum);
  write_numbers(norms, 0, out);
}

void Statistics::read(ByteReader& in) {
  read_numbers(in, maxima);
  for (Index& sum : sums) sum = in.read_varint("summary sum");
  read_numbers(in, norms);
}

void StepSummary::merge(const StepSummary& other) {
  Statistics::merge(other);
  for (const auto& [field_index, other_field] : other.fields) {
    FieldStepSummary& field = fields[field_index];
    field.merge(other_field);
    field.constants.insert(field.constants.end(), other_field.constants.begin(), other_field.constants.end());
  }
}

void StepSummary::resolve_generator_ranges() {
  for (auto& [field_index, field] : fields) {
    const Range varying_range = field.get_range(FieldStepSummary::kVaryingRange);
    field.include_range(FieldStepSummary::kGeneratorRange, varying_range);
    for (const double value : field.constants) {
      if (!varying_range.is_far_from(value)) field.include_range(FieldStepSummary::kGeneratorRange, {value, value});
    }
    field.constants.clear();
  }
}

void StepSummary::write(ByteWriter& out) const {
  Statistics::write(out);
  out.write_varint(fields.size());
  for (const auto& [field_index, field] : fields) {
    out.write_varint(field_index);
    field.write(out);
    out.write_varint(field.constants.size());
    for (const double value : field.constants) out.write_fixed(value);
  }
}

StepSummary StepSummary::read(ByteReader& in) {
  StepSummary summary;
  summary.Statistics::read(in);
  for (Index field_count = in.read_varint("summary field count"); field_count > 0; --field_count) {
    FieldStepSummary& field = summary.fields[in.read_varint("summary field index")];
    field.read(in);
    field.constants.resize(in.read_varint("summary constant count", in.remaining.size()));
    for (double& value : field.constants) value = in.read_fixed<double>();
  }
  return summary;
}

}  // namespace insitu
