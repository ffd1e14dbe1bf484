// Packs multiples, most of which are zeros or small, for the transfer to the host.
#pragma once

#include "codec/quality/device/field_job.hpp"

namespace insitu::device {

// Calls visit(record) for each digit of the run `run` of `count` multiples that is not all zeros.
template <class Visit>
INSITU_SHARED void for_each_digit_record(const std::int32_t* multiples, int count, int run, Visit visit) {
  std::int32_t values[DigitRecord::kLength];
  INSITU_UNROLL
  for (int n = 0; n < DigitRecord::kLength; ++n) {
    const int index = run * DigitRecord::kLength + n;
    values[n] = index < count ? multiples[index] : 0;
  }
  for (int digit_index = 0; digit_index < DigitRecord::kDigitCount; ++digit_index) {
    DigitRecord record{std::uint32_t(run * DigitRecord::kDigitCount + digit_index), {}};
    std::int32_t remainders = 0;
    INSITU_UNROLL
    for (int n = 0; n < DigitRecord::kLength; ++n) {
      record.digits[n / 4] |= std::uint32_t(values[n] & 0xff) << 8 * (n % 4);
      values[n] = (values[n] + 128) >> 8;
      remainders |= values[n];
    }
    if (record.digits[0] | record.digits[1] | record.digits[2]) visit(record);
    if (!remainders) return;
  }
}

// Appends the records of `count` multiples to the job's, in any order, and returns their indices. Those beyond the
// job's capacity are only counted.
template <class Executor>
INSITU_KERNEL Span pack_multiples(Executor executor, const FieldJob& job, const std::int32_t* multiples, int count,
                                  Counter* cursor) {
  const int run_count = count_parts(count, DigitRecord::kLength);
  const auto count_records = [=](int run) {
    float record_count = 0;
    for_each_digit_record(multiples, count, run, [&](const DigitRecord&) { ++record_count; });
    return std::array{record_count};
  };
  const Index record_count = executor.reduce(run_count, count_records, Add())[0];
  if (record_count == 0) return {};
  executor.for_each(
      1, [=, total = &job.progress->record_count](int) { *cursor = Executor::fetch_add(total, record_count); });
  const Index begin = *cursor;
  executor.for_each(run_count, [=, records = job.records](int run) {
    for_each_digit_record(multiples, count, run, [&](const DigitRecord& record) {
      if (const Counter index = Executor::fetch_add(cursor, 1); index < records.size()) records[index] = record;
    });
  });
  return {begin, begin + record_count};
}

// Adds the digits of `records` to `multiples`, which starts as zeros and is padded to whole runs.
inline void unpack_multiples(std::span<const DigitRecord> records, std::int32_t* multiples) {
  for (const DigitRecord& record : records) {
    std::int32_t* run = multiples + record.tag / DigitRecord::kDigitCount * DigitRecord::kLength;
    const int shift = 8 * (record.tag % DigitRecord::kDigitCount);
    for (int n = 0; n < DigitRecord::kLength; ++n) run[n] += std::int8_t(record.digits[n / 4] >> 8 * (n % 4)) << shift;
  }
}

}  // namespace insitu::device
