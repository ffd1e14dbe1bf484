// The quality mode that the user requests for a variable. rate_control.hpp derives each field's stored FieldMode from
// it.
#pragma once

#include <optional>
#include <variant>

namespace insitu {

// A coarse grid and training samples, with no error bound.
struct Downsampled {};

// At each step, the RMS error of each field is at most 10^(-psnr / 20) of its range.
struct TargetPsnr {
  static constexpr double kDefault = 40;

  double psnr = kDefault;
  std::optional<double> value_range = {};  // Replaces each step's own range.
  bool is_default = false;   // No quality option was given, so small positive values and whole numbers are protected.
  bool is_searched = false;  // RatioSearch chose `psnr`, so records do not store it as a request.
};

// The variable takes at most its raw size over `ratio`. RatioSearch finds the TargetPsnr for each step.
struct TargetRatio {
  double ratio;
};

// The error of each value is at most `fraction` of that value.
struct PointwiseRelativeBound {
  double fraction;
};

// The error of each value is at most `max_error`, which is positive and in the variable's units.
struct AbsoluteBound {
  double max_error;
};

// The error of each value is at most `fraction` of its field's global valid range at that step.
struct RangeRelativeBound {
  double fraction;
};

// Every value is stored bit for bit.
struct Lossless {};

using Mode = std::variant<Downsampled, TargetPsnr, TargetRatio, AbsoluteBound, RangeRelativeBound,
                          PointwiseRelativeBound, Lossless>;

// Combines one lambda per mode into a visitor, so that std::visit fails to compile if a mode is not handled.
template <class... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};
template <class... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

// Returns the mode for the absolute bound `max_error`: Downsampled if it is empty, and Lossless if it is 0.
inline Mode select_mode(std::optional<double> max_error) {
  if (!max_error) return Downsampled{};
  if (*max_error == 0) return Lossless{};
  return AbsoluteBound{*max_error};
}

// Returns whether `mode` depends on each field's range over all blocks of the step.
inline bool needs_global_ranges(const Mode& mode) {
  return std::holds_alternative<RangeRelativeBound>(mode) || std::holds_alternative<TargetRatio>(mode);
}

}  // namespace insitu
