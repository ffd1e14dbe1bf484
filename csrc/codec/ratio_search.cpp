#include "codec/ratio_search.hpp"

#include <cmath>
#include <utility>

namespace insitu {
namespace {

constexpr double kMinPsnr = 0.01;
constexpr double kMaxPsnr = 300;
constexpr double kPsnrResolution = 0.01;
// The search aims at this fraction of the budget, and accepts any size from kAcceptedFraction up.
constexpr double kAimedFraction = 0.98;
constexpr double kAcceptedFraction = 0.95;
constexpr double kDefaultDecibelsPerOctave = 8;  // By which the PSNR rises when the size doubles.
constexpr double kMaxDecibelsPerOctave = 64;
constexpr int kMaxBracketedTrials = 8;

struct Trial {
  double psnr;
  Index size;
};

double get_slope(Trial first, Trial second) {
  return (second.psnr - first.psnr) / std::log2(double(second.size) / first.size);
}

// Returns the next PSNR while all trials lie on one side of the budget. The least move doubles with `trial_count`.
double extrapolate_psnr(std::optional<Trial> previous, Trial latest, double aimed_size, int trial_count) {
  double slope = previous ? get_slope(*previous, latest) : kDefaultDecibelsPerOctave;
  if (!(0 < slope && slope < kMaxDecibelsPerOctave)) slope = kMaxDecibelsPerOctave;
  const double move = slope * std::log2(aimed_size / latest.size);
  const double min_move = std::ldexp(0.05, trial_count);
  return latest.psnr + std::copysign(std::clamp(std::abs(move), min_move, 200 * min_move), move);
}

double interpolate_psnr(Trial fitting, Trial exceeding, double aimed_size) {
  const double fraction = std::log(aimed_size / fitting.size) / std::log(double(exceeding.size) / fitting.size);
  return std::lerp(fitting.psnr, exceeding.psnr, std::clamp(fraction, 0.15, 0.85));
}

}  // namespace

Index RatioSearch::run(Index budget, double& psnr) const {
  const double aimed_size = std::max(kAimedFraction * budget, 1.0);
  std::optional<Trial> fitting;
  std::optional<Trial> exceeding;
  double next_psnr = psnr;
  for (int trial_count = 1, bracketed_count = 0;; ++trial_count) {
    next_psnr = std::clamp(std::round(next_psnr / kPsnrResolution) * kPsnrResolution, kMinPsnr, kMaxPsnr);
    const Trial trial{next_psnr, encode_trial(TargetPsnr{.psnr = next_psnr, .is_searched = true})};
    const bool fits = trial.size <= budget;
    const std::optional<Trial> previous = std::exchange(fits ? fitting : exceeding, trial);
    if (fits) keep_trial();
    if (fits && (trial.size >= kAcceptedFraction * budget || trial.psnr == kMaxPsnr)) break;
    if (!fits && trial.psnr == kMinPsnr) return trial.size;
    if (!fitting || !exceeding) {
      next_psnr = extrapolate_psnr(previous, trial, aimed_size, trial_count);
    } else if (++bracketed_count > kMaxBracketedTrials || exceeding->psnr - fitting->psnr < 5 * kPsnrResolution) {
      break;
    } else {
      next_psnr = interpolate_psnr(*fitting, *exceeding, aimed_size);
    }
  }
  psnr = fitting->psnr;
  if (psnr < kMaxPsnr) return fitting->size;
  const Index lossless_size = encode_trial(Lossless{});
  if (lossless_size > budget) return fitting->size;
  keep_trial();
  return lossless_size;
}

}  // namespace insitu
