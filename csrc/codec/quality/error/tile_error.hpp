// Measures a decoded tile group against the signal.
#pragma once

#include "codec/quality/error/error_rules.hpp"
#include "codec/quality/signal/signal.hpp"
#include "codec/quality/transform/upsampler.hpp"

namespace insitu {

// The box of `rows` in one `plane` of `box`, both counted from its corner.
inline Box get_strip(const Box& box, Index plane, Span rows) {
  return {Span{box[0].begin + plane, box[0].begin + plane + 1},
          Span{box[1].begin + rows.begin, box[1].begin + rows.end}, box[2]};
}

// The error of `decoded` after clipping to `output`, and with `corrects_sum`, after correcting its sum.
TileError measure_error(const Signal& signal, Normalization normalization, const TileGeometry& geometry,
                        const Upsampler& decoded, OutputMap output, bool corrects_sum, double local_limit);

}  // namespace insitu
