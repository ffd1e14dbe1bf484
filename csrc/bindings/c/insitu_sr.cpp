// The C binding. It only converts arguments, and turns exceptions into status codes.
#include "insitu_sr.h"

#include <cstring>
#include <set>
#include <utility>

#include "bindings/c/exit_guard.hpp"
#include "bindings/c/native_backend.hpp"
#include "kernels/cuda/pointer_query.hpp"
#include "writer/writer.hpp"

using namespace insitu;

struct insitu_sr_writer {
  std::unique_ptr<Backend> backend;
  Writer writer;
  std::map<std::string, Attributes> attributes = {};  // By variable name. The empty name holds the run's.
  std::set<std::string> put_variables = {};           // Their attributes can no longer change.
  std::optional<CollectiveError> pending_error = {};  // The first local error since the previous step.
  std::optional<ExitGuard> exit_guard;

  insitu_sr_writer(MPI_Comm comm, const Path& path, const OptionMap& options,
                   const std::optional<CollectiveError>& error)
      : backend(make_native_backend(comm)), writer(*backend, path, options, error) {
    if (writer.is_asynchronous()) exit_guard.emplace(writer, *backend);
  }
};

namespace {

thread_local std::string last_error_message;

// Calls `function`, and converts its exception to a status. If `pending_error` points to an empty optional, the error
// is also stored there, so that the next collective call reports it to the other ranks.
template <class Function>
insitu_sr_status call_with_status(Function function, std::optional<CollectiveError>* pending_error = nullptr) noexcept {
  try {
    function();
    return INSITU_SR_OK;
  } catch (const std::exception& exception) {
    const CollectiveError error = CollectiveError::from_exception(exception);
    if (pending_error && !*pending_error) *pending_error = error;
    last_error_message = error.what();
    if (error.is_invalid_argument()) return INSITU_SR_BAD_ARGUMENT;
    return error.is_io_error() ? INSITU_SR_IO_ERROR : INSITU_SR_FAILED;
  }
}

// Returns `pointer`, or throws an error that names `description` if it is null.
template <class T>
T* require_non_null(T* pointer, const std::string& description) {
  if (!pointer) throw_invalid_argument(description + " is NULL");
  return pointer;
}

// Runs an operation that is not collective. Its error becomes the writer's pending error.
template <class Function>
insitu_sr_status call_locally(insitu_sr_writer* self, Function function) {
  const auto call_if_valid = [&] {
    require_non_null(self, "the writer");
    function();
  };
  return call_with_status(call_if_valid, self ? &self->pending_error : nullptr);
}

ScalarType to_scalar_type(insitu_sr_type type_code) {
  constexpr ScalarType kTypes[] = {{'f', 4}, {'f', 8}, {'i', 1}, {'i', 2}, {'i', 4}, {'i', 8},
                                   {'u', 1}, {'u', 2}, {'u', 4}, {'u', 8}, {'b', 1}};
  if (type_code < INSITU_SR_FLOAT32 || type_code > INSITU_SR_BOOL)
    throw_invalid_argument(concat("the type must be a float, an integer or bool, not the code ", int(type_code)));
  return kTypes[type_code - INSITU_SR_FLOAT32];
}

Attribute::Item read_attribute_item(insitu_sr_type type_code, const void* values, int index) {
  if (type_code == INSITU_SR_TEXT) return require_non_null(static_cast<const char* const*>(values)[index], "a text");
  const ScalarType type = to_scalar_type(type_code);
  if (type.kind == 'f')
    return dispatch_float_type(type, [&]<class T>(T) { return double(static_cast<const T*>(values)[index]); });
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(values) + index * type.size, type.size);
  const int unused_bit_count = 64 - 8 * type.size;
  if (type.kind == 'i') return std::int64_t(bits << unused_bit_count) >> unused_bit_count;  // Extends the sign.
  return bits > INT64_MAX ? Attribute::Item(double(bits)) : std::int64_t(bits);
}

PutRequest make_put_request(const char* name, const insitu_sr_block& block, const char* option_string) {
  if (block.ndim < 0 || block.ndim > int(Layout::kMaxAxes))
    throw_invalid_argument(concat("ndim must be from 0 to ", Layout::kMaxAxes, ", not ", block.ndim));
  const auto read_indices = [&](const Index* values) {
    return values ? std::optional(Indices(values, values + block.ndim)) : std::nullopt;
  };
  const Indices count = block.ndim ? *read_indices(require_non_null(block.count, "count")) : Indices{};
  const bool is_empty = std::ranges::count(count, 0) > 0;
  if (!is_empty) require_non_null(block.data, "the block's data");
  OptionMap options = parse_option_string(option_string ? option_string : "");
  const auto lossless_option = options.extract("lossless");
  const ArrayView values{block.data, read_indices(block.stride).value_or(Indices{}),
                         find_device(block.data, reinterpret_cast<std::uintptr_t>(block.stream))};
  return {.name = name,
          .type = to_scalar_type(block.type),
          .values = values,
          .count = count,
          .shape = read_indices(block.shape),
          .start = read_indices(block.start),
          .is_lossless = lossless_option && parse_flag("lossless", lossless_option.mapped()),
          .options = options,
          .attributes = std::nullopt};
}

}  // namespace

insitu_sr_status insitu_sr_open(insitu_sr_writer** self, const char* path, MPI_Comm comm, const char* option_string) {
  OptionMap options;
  std::optional<CollectiveError> argument_error;
  const auto parse_arguments = [&] {
    *require_non_null(self, "the writer's address") = nullptr;
    require_non_null(path, "the path");
    options = parse_option_string(option_string ? option_string : "");
  };
  call_with_status(parse_arguments, &argument_error);
  // With an `argument_error`, the constructor throws on every rank.
  return call_with_status([&] { *self = new insitu_sr_writer(comm, path ? path : "", options, argument_error); });
}

insitu_sr_status insitu_sr_attribute(insitu_sr_writer* self, const char* variable, const char* key, insitu_sr_type type,
                                     const void* values, int count) {
  return call_locally(self, [&] {
    if (count < 1) throw_invalid_argument(concat("an attribute needs at least one value, but count is ", count));
    const std::string variable_name = variable ? variable : "";
    Attributes attributes = self->attributes[variable_name];
    Attribute& attribute = attributes[require_non_null(key, "the key")];
    attribute = {.items = {}, .is_list = count > 1};
    require_non_null(values, "values");
    for (int index = 0; index < count; ++index) attribute.items.push_back(read_attribute_item(type, values, index));
    const bool has_changed = serialize_attributes(attributes) != serialize_attributes(self->attributes[variable_name]);
    if (has_changed && self->put_variables.contains(variable_name))
      throw_invalid_argument("the attributes of '" + variable_name + "' must be set before its first put");
    if (variable_name.empty()) self->writer.set_attributes(attributes);
    self->attributes[variable_name] = attributes;
  });
}

insitu_sr_status insitu_sr_begin_step(insitu_sr_writer* self, const double* time, int lossless) {
  return call_locally(self, [&] { self->writer.begin_step(time ? std::optional(*time) : std::nullopt, lossless); });
}

insitu_sr_status insitu_sr_put(insitu_sr_writer* self, const char* name, const insitu_sr_block* block,
                               const char* option_string) {
  return call_locally(self, [&] {
    require_non_null(name, "the name");
    PutRequest request = make_put_request(name, *require_non_null(block, "the block"), option_string);
    if (self->attributes.contains(name)) request.attributes = self->attributes.at(name);
    self->writer.put(std::move(request));
    self->put_variables.insert(name);
  });
}

void insitu_sr_fail_step(insitu_sr_writer* self, const char* cause) {
  if (self && !self->pending_error) self->pending_error = CollectiveError("error", cause ? cause : "");
}

insitu_sr_status insitu_sr_end_step(insitu_sr_writer* self) {
  return call_with_status([&] {
    require_non_null(self, "the writer");
    self->writer.end_step(std::exchange(self->pending_error, std::nullopt));
  });
}

insitu_sr_status insitu_sr_bytes_written(const insitu_sr_writer* self, int64_t* byte_count) {
  return call_with_status([&] {
    *require_non_null(byte_count, "byte_count") = require_non_null(self, "the writer")->writer.get_bytes_written();
  });
}

insitu_sr_status insitu_sr_close(insitu_sr_writer* self) {
  if (!self) return INSITU_SR_OK;
  const std::unique_ptr<insitu_sr_writer> owner(self);
  return call_with_status([&] { self->writer.close(self->pending_error); });
}

const char* insitu_sr_error(void) { return last_error_message.c_str(); }

// Only the Fortran module calls these functions, so insitu_sr.h does not declare them.
#pragma GCC visibility push(default)
extern "C" {

insitu_sr_status insitu_sr_open_fortran(insitu_sr_writer** self, const char* path, const MPI_Fint* comm,
                                        const char* option_string) {
  return insitu_sr_open(self, path, comm ? MPI_Comm_f2c(*comm) : MPI_COMM_NULL, option_string);
}

insitu_sr_status insitu_sr_report_invalid_argument(insitu_sr_writer* self, const char* message) {
  return call_locally(self, [&] { throw_invalid_argument(message); });
}
}
#pragma GCC visibility pop
