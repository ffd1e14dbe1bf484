// What the quality codec must achieve for one field at one step.
#pragma once

#include "core/geometry.hpp"

namespace insitu {

struct QualityTarget {
  double tolerance;       // in the signal's units
  bool is_pointwise;      // each value's error is limited, instead of the RMS error
  double rounding_error;  // the most that storing a decoded value in the output's type can add
  Index value_count;      // that the RMS error is taken over, including those that are restored exactly
  bool prefers_speed;     // leaves out motion compensation and the DCT where the cells are small
};

}  // namespace insitu
