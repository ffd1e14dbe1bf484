#include "core/layout.hpp"

#include <functional>
#include <numeric>

namespace insitu {
namespace {

// One stored byte holds the value size in its low bits, and the filter in the next bit.
constexpr int kValueSizeBits = 4;
constexpr int kMaxSizeAndFilter = (2 << kValueSizeBits) - 1;

bool is_supported(ScalarType type) {
  if (type.kind == 'f') return type.size == 4 || type.size == 8;
  if (type.kind == 'b') return type.size == 1;
  return (type.kind == 'i' || type.kind == 'u') && type.size <= 8 && std::has_single_bit(unsigned(type.size));
}

Index compute_product(const Indices& values) {
  return std::accumulate(values.begin(), values.end(), Index(1), std::multiplies<>());
}

void check_axis_counts(const Layout& layout) {
  const size_t axis_count = layout.shape.size();
  if (layout.count.size() != axis_count) {
    throw_invalid_argument("the block " + format_indices(layout.count) + " and the shape " +
                           format_indices(layout.shape) + " differ in their number of axes");
  }
  const auto check_entry_count = [&](const char* name, const Indices& values) {
    if (values.size() == axis_count) return;
    throw_invalid_argument(concat(name, " ", format_indices(values), " needs one entry for each axis of the shape ",
                                  format_indices(layout.shape)));
  };
  check_entry_count("start", layout.start);
  check_entry_count("scale", layout.scale);
  if (axis_count > Layout::kMaxAxes) {
    throw_invalid_argument(
        concat("the shape ", format_indices(layout.shape), " has more than ", Layout::kMaxAxes, " axes"));
  }
}

}  // namespace

std::string format_indices(const Indices& values) {
  std::string joined;
  for (const Index value : values) joined += (joined.empty() ? "" : ", ") + std::to_string(value);
  return "(" + joined + (values.size() == 1 ? ",)" : ")");
}

Indices get_contiguous_strides(const Indices& count) {
  Indices stride(count.size(), 1);
  for (size_t axis = count.size(); axis-- > 1;) stride[axis - 1] = stride[axis] * count[axis];
  return stride;
}

void check_scale(const Indices& scale) {
  if (std::ranges::all_of(scale, [](Index factor) { return 1 <= factor && factor <= Layout::kMaxScale; })) return;
  throw_invalid_argument(
      concat("scale must be from 1 to ", Layout::kMaxScale, " on each axis, not ", format_indices(scale)));
}

Indices Layout::expand_scale(ScalarType type, const Indices& shape, Index scale) {
  Indices scales;
  for (const Index length : shape) scales.push_back(type.kind == 'f' && length >= kMinSpatialLength ? scale : 1);
  return scales;
}

void Layout::validate() const {
  if (!is_supported(type)) throw_invalid_argument("the type must be float32, float64, an integer or bool");
  check_axis_counts(*this);
  check_scale(scale);
  Index value_count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 1) throw_invalid_argument("the shape " + format_indices(shape) + " has an axis with no cells");
    if (shape[axis] > kMaxAxisLength || shape[axis] > kMaxValues / value_count) {
      throw_invalid_argument("the shape " + format_indices(shape) +
                             " is past the limit of 2^48 values and 2^36 on one axis");
    }
    value_count *= shape[axis];
    if (start[axis] < 0 || count[axis] < 0 || start[axis] > shape[axis] - count[axis]) {
      throw_invalid_argument("the block " + format_indices(count) + " at start " + format_indices(start) +
                             " lies outside the shape " + format_indices(shape));
    }
  }
  if (is_reduced() && type.kind != 'f') throw_invalid_argument("only float32 and float64 can be downsampled");
  if (get_spatial_axes().size() > 3) {
    throw_invalid_argument("at most three axes of the shape " + format_indices(shape) +
                           " can be reduced: give a scale for each axis, with 1 for components");
  }
}

void Layout::check_storable() const {
  if (size() > kMaxBlockValues) {
    throw_invalid_argument("the block " + format_indices(count) + " is past the limit of 2^36 values");
  }
  Index field_count = compute_product(shape);
  for (const int axis : get_spatial_axes()) field_count /= shape[axis];
  if (is_reduced() && field_count > kMaxFields) {
    throw_invalid_argument("the shape " + format_indices(shape) + " is past the limit of 65,536 components");
  }
}

Layout Layout::make_block_layout(const Indices& block_start, const Indices& block_count) const {
  Layout block = *this;
  block.start = block_start;
  block.count = block_count;
  block.validate();
  return block;
}

bool Layout::is_reduced() const {
  return std::ranges::any_of(scale, [](Index factor) { return factor > 1; });
}

Index Layout::size() const { return compute_product(count); }

std::vector<int> Layout::get_spatial_axes() const {
  std::vector<int> downsampled_axes;
  std::vector<int> candidate_axes;
  for (int axis = 0; axis < int(shape.size()); ++axis) {
    if (scale[axis] > 1) downsampled_axes.push_back(axis);
    if (scale[axis] > 1 || shape[axis] >= kMinSpatialLength) candidate_axes.push_back(axis);
  }
  return candidate_axes.size() <= 3 ? candidate_axes : downsampled_axes;
}

Axes Layout::get_axes() const {
  Axes axes;
  const std::vector<int> spatial_axes = get_spatial_axes();
  size_t field_axis = 3 - spatial_axes.size();
  for (const int axis : spatial_axes) {
    axes[field_axis++] = {shape[axis], scale[axis], {start[axis], start[axis] + count[axis]}};
  }
  return axes;
}

std::vector<Layout::FieldLocation> Layout::list_fields(const Indices& stride) const {
  const std::vector<int> spatial_axes = get_spatial_axes();
  std::vector<FieldLocation> fields{{0, 0}};
  for (int axis = 0; axis < int(shape.size()); ++axis) {
    if (std::ranges::count(spatial_axes, axis)) continue;
    std::vector<FieldLocation> expanded_fields;
    for (const FieldLocation field : fields) {
      for (Index component = 0; component < count[axis]; ++component) {
        expanded_fields.push_back(
            {field.index * shape[axis] + start[axis] + component, field.offset + component * stride[axis]});
      }
    }
    fields = std::move(expanded_fields);
  }
  return fields;
}

Index Layout::get_field_offset(Index field_index, const Indices& stride) const {
  const std::vector<int> spatial_axes = get_spatial_axes();
  Index offset = 0;
  Index outer_index = field_index;
  for (int axis = shape.size(); axis-- > 0;) {
    if (std::ranges::count(spatial_axes, axis)) continue;
    const Index local_component = outer_index % shape[axis] - start[axis];
    if (local_component < 0 || local_component >= count[axis]) {
      throw_invalid_argument(concat("the block ", format_indices(count), " at start ", format_indices(start),
                                    " does not contain field ", field_index));
    }
    offset += local_component * stride[axis];
    outer_index /= shape[axis];
  }
  return offset;
}

void Layout::write(ByteWriter& out) const {
  out.write_fixed(type.kind);
  out.write_fixed<std::uint8_t>(type.size | int(filter) << kValueSizeBits);
  out.write_fixed(periodic);
  out.write_varint(shape.size());
  for (const Indices* values : {&shape, &start, &count, &scale}) {
    for (const Index value : *values) out.write_varint(value);
  }
}

Layout Layout::read(ByteReader& in) {
  Layout layout;
  layout.type.kind = in.read_fixed<char>();
  const int size_and_filter = in.read_varint("value size and filter byte", kMaxSizeAndFilter);
  layout.type.size = size_and_filter % (1 << kValueSizeBits);
  layout.filter = Filter(size_and_filter >> kValueSizeBits);
  layout.periodic = in.read_fixed<std::uint8_t>();
  const size_t axis_count = in.read_varint("axis count", kMaxAxes);
  const auto read_indices = [&](const char* field_name) {
    Indices values(axis_count);
    for (Index& value : values) value = in.read_varint(field_name, kMaxAxisLength);
    return values;
  };
  layout.shape = read_indices("shape entry");
  layout.start = read_indices("start entry");
  layout.count = read_indices("count entry");
  layout.scale = read_indices("scale entry");
  layout.validate();
  layout.check_storable();
  if (layout.size() == 0) throw CorruptRecordError("block count " + format_indices(layout.count) + " has no values");
  return layout;
}

}  // namespace insitu
