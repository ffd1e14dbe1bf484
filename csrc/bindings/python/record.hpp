// A record that keeps its Python buffer or its reading function alive.
#pragma once

#include "bindings/python/conversions.hpp"
#include "codec/reading/record_fields.hpp"

namespace insitu {

struct PythonRecord : Record {
  explicit PythonRecord(py::buffer_info bytes) : Record(view_buffer(bytes)), buffer(std::move(bytes)) {}
  PythonRecord(RangeReader read_range, Index size) : Record(std::move(read_range), size) {}

  py::buffer_info buffer;
  // The block's layout in the variable's global grid. It differs from `layout` for a record of the ADIOS2 operator.
  Layout block_layout = layout;
  std::optional<double> error_bound = get_error_bound(*this);
  // The record that this one was transcoded from, if both have the same fields.
  std::unique_ptr<PythonRecord> original;

  // Returns the record that holds the field headers and the error sketches.
  const PythonRecord& get_metadata_record() const { return original ? *original : *this; }

  // Returns the record's fields. The first call locates them, and needs the GIL.
  const RecordFields& get_fields() {
    if (fields_) return *fields_;
    auto fields = std::make_unique<RecordFields>(*this);
    if (!fields_) fields_ = std::move(fields);  // Reading a page lets other threads run.
    return *fields_;
  }

 private:
  std::unique_ptr<RecordFields> fields_;
};

// Defined in tile_group.cpp.
void bind_tile_group(py::module_& module);

}  // namespace insitu
