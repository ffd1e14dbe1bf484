#include "core/missing_values.hpp"

namespace insitu {
namespace {

constexpr double kNetcdfDefaultFill = 9.9692099683868690e+36;  // The same number in float32 and float64.

}  // namespace

MissingRule::MissingRule(double fill_value)
    : MissingRule(std::isnan(fill_value) ? NumericAttributes{} : NumericAttributes{{kFillAttribute, {fill_value}}}) {}

MissingRule::MissingRule(const NumericAttributes& attributes) {
  const auto get_numbers = [&](const char* name) {
    return attributes.contains(name) ? attributes.at(name) : std::vector<double>{};
  };
  markers_ = get_numbers(kFillAttribute);
  for (const double marker : get_numbers(kMissingAttribute)) markers_.push_back(marker);
  if (!markers_.empty()) fill_value_ = markers_[0];
  if (get_numbers(kFillAttribute).empty()) markers_.push_back(kNetcdfDefaultFill);
  std::erase_if(markers_, [](double marker) { return !std::isfinite(marker); });

  Range declared_range = valid_range_;
  if (const auto low = get_numbers("valid_min"); low.size() == 1) declared_range.low = low[0];
  if (const auto high = get_numbers("valid_max"); high.size() == 1) declared_range.high = high[0];
  if (const auto limits = get_numbers("valid_range"); limits.size() == 2) declared_range = {limits[0], limits[1]};
  if (declared_range.low <= declared_range.high) valid_range_ = declared_range;
}

}  // namespace insitu
