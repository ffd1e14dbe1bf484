// Extracts one record's part of a step's summary, for the writer and for a reader that has no index.
#pragma once

#include "core/missing_values.hpp"
#include "format/index/step_summary.hpp"
#include "format/record.hpp"

namespace insitu {

// Returns the summary of `record` alone, whose missing values `rule` defines. It needs no earlier record.
StepSummary summarize_record(const Record& record, const MissingRule& rule);

// Corrects the `summary` of a plugin's record that was transcoded to plain values. They have `error_bound`.
void mark_transcoded(std::optional<double> error_bound, StepSummary& summary);

}  // namespace insitu
