// The one definition of a missing value, for the writer, the reader and the analysis commands.
#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "core/value_filter.hpp"

namespace insitu {

constexpr char kFillAttribute[] = "_FillValue";
constexpr char kMissingAttribute[] = "missing_value";

// A value is missing if it is not finite, equals a marker, or lies outside the declared valid range.
// Markers and limits are rounded to the type of the values before they are compared.
class MissingRule {
 public:
  // The numbers in each of a variable's attributes. Text attributes have none.
  using NumericAttributes = std::map<std::string, std::vector<double>>;

  // The rule of a variable that declares only `fill_value`, or no marker if that is NaN.
  MissingRule(double fill_value = NAN);
  // The rule of the CF conventions, section 2.5.1, with NetCDF's default fill value if there is no _FillValue.
  explicit MissingRule(const NumericAttributes& attributes);

  // Returns the first declared marker, or NaN. Masked entries are stored as this value.
  double get_fill_value() const { return fill_value_; }

  template <class T>
  bool is_missing(T value) const {
    return !get_filter<T>()(value) || std::ranges::any_of(markers_, [&](double marker) { return value == T(marker); });
  }

  // Returns the part of the rule that vectorised passes and GPU kernels apply: all but the markers after the first.
  template <class T>
  ValidFilter<T> get_filter() const {
    return {std::max(T(valid_range_.low), std::numeric_limits<T>::lowest()),
            std::min(T(valid_range_.high), std::numeric_limits<T>::max()), T(markers_.empty() ? NAN : markers_[0])};
  }

  // Returns the distinct markers from range.low to range.high.
  template <class T>
  std::vector<T> find_markers(Range range) const {
    std::vector<T> matches;
    for (const T marker : markers_) {
      if (range.low <= marker && marker <= range.high && !std::ranges::count(matches, marker))
        matches.push_back(marker);
    }
    return matches;
  }

 private:
  double fill_value_ = NAN;
  std::vector<double> markers_;
  Range valid_range_{-INFINITY, INFINITY};
};

}  // namespace insitu
