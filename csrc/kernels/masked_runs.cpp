#include "kernels/masked_runs.hpp"

#include "core/simd.hpp"
#include "core/value_filter.hpp"

namespace insitu {
namespace {

// Whether row[k * stride] equals `pattern` for each k in `span`.
template <class Pattern>
bool is_uniform(const Pattern* row, Index stride, Span span, Pattern pattern) {
  bool result = false;
  run_vectorised([&](auto) INSITU_LAMBDA {
    Pattern differing_bits = 0;
    for (Index k = span.begin; k < span.end; ++k) differing_bits |= row[k * stride] ^ pattern;
    result = differing_bits == 0;
  });
  return result;
}

template <class Pattern>
void append_span(const Pattern* row, Index stride, Span span, MaskedRuns& runs) {
  if (!runs.empty() && is_uniform<Pattern>(row, stride, span, runs.back().pattern)) {
    runs.back().end += span.size();
    return;
  }
  for (Index k = span.begin; k < span.end; ++k) {
    const Pattern pattern = row[k * stride];
    if (runs.empty() || runs.back().pattern != pattern) runs.push_back({runs.empty() ? 0 : runs.back().end, pattern});
    ++runs.back().end;
  }
}

}  // namespace

template <class T>
MaskedRuns collect_masked_runs(View<const T> field, const Bitmask& mask) {
  MaskedRuns runs;
  for_each_index(make_box({field.extent[0], field.extent[1], 1}), [&](Index i, Index j, Index) {
    const auto* row = reinterpret_cast<const BitPattern<T>*>(field.get_row(i, j));
    mask.for_each_run(i, j, [&](Span span) { append_span(row, field.stride[2], span, runs); });
  });
  return runs;
}

template MaskedRuns collect_masked_runs(View<const float>, const Bitmask&);
template MaskedRuns collect_masked_runs(View<const double>, const Bitmask&);

}  // namespace insitu
