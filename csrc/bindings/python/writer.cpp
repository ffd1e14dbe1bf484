// Bindings of the writer, its options, the SST relay and the run directory.
#include "writer/writer.hpp"

#include <pybind11/functional.h>

#include "bindings/python/array_view.hpp"
#include "bindings/python/backend.hpp"
#include "codec/task_scheduling.hpp"
#include "format/container/run_directory.hpp"
#include "writer/adios2_message.hpp"
#include "writer/session/engine_parameters.hpp"
#include "writer/sst/relay_server.hpp"
#include "writer/sst/socket_binding.hpp"

namespace insitu {
namespace {

using PythonError = std::optional<std::pair<std::string, std::string>>;  // An exception's type name and message.
using PythonAttributes =
    std::optional<std::map<std::string, std::variant<Attribute::Item, std::vector<Attribute::Item>>>>;

std::optional<CollectiveError> convert_error(const PythonError& error) {
  return error ? std::optional(CollectiveError(error->first, error->second)) : std::nullopt;
}

std::optional<Attributes> convert_attributes(const PythonAttributes& python_attributes) {
  if (!python_attributes) return std::nullopt;
  Attributes attributes;
  for (const auto& [key, value] : *python_attributes) {
    const auto* items = std::get_if<std::vector<Attribute::Item>>(&value);
    attributes[key] = items ? Attribute{*items, true} : Attribute{{std::get<Attribute::Item>(value)}, false};
  }
  return attributes;
}

// Owns a Writer and its backend, and releases the GIL in every call that encodes or communicates.
class PythonWriter {
 public:
  PythonWriter(py::object backend, const Path& path, const OptionMap& options, const PythonError& error)
      : backend_(std::move(backend)),
        writer_(call_without_gil([&] { return Writer(backend_, path, options, convert_error(error)); })) {}
  // The worker thread may need the GIL to finish its step.
  ~PythonWriter() {
    py::gil_scoped_release release;
    writer_.stop_worker();
  }

  Index get_bytes_written() const { return writer_.get_bytes_written(); }
  bool is_closed() const { return writer_.is_closed(); }
  void check_can_begin_step() const { writer_.check_can_begin_step(); }
  void set_attributes(const PythonAttributes& attributes) {
    writer_.set_attributes(convert_attributes(attributes).value());
  }
  void begin_step(std::optional<double> time, bool is_lossless) { writer_.begin_step(time, is_lossless); }
  double get_fill_value(const std::string& name, const OptionMap& options, const PythonAttributes& attributes) const {
    return writer_.get_fill_value(name, options, convert_attributes(attributes));
  }

  void put(const std::string& name, const PythonArrayView& block, const std::optional<Indices>& shape,
           const std::optional<Indices>& start, bool is_lossless, const OptionMap& options,
           const PythonAttributes& attributes) {
    py::gil_scoped_release release;
    writer_.put({name, block.type, block.view, block.shape, shape, start, is_lossless, options,
                 convert_attributes(attributes)});
  }

  void end_step(const PythonError& error) {
    py::gil_scoped_release release;
    writer_.end_step(convert_error(error));
  }

  void close(const PythonError& error) {
    py::gil_scoped_release release;
    writer_.close(convert_error(error));
  }

 private:
  PythonBackend backend_;
  Writer writer_;
};

void set_python_error(const CollectiveError& error) {
  const py::object type = py::getattr(py::module_::import("builtins"), error.python_type.c_str(), PyExc_RuntimeError);
  py::set_error(type, decode_message(error.what()));
}

void translate_exception(std::exception_ptr exception) {
  try {
    if (exception) std::rethrow_exception(exception);
  } catch (const CollectiveError& error) {
    set_python_error(error);
  } catch (const std::invalid_argument& error) {
    set_python_error(CollectiveError::from_exception(error));
  } catch (const std::system_error& error) {
    set_python_error(CollectiveError::from_exception(error));
  }
}

Layout resolve_layout(const OptionMap& options, const py::dtype& dtype, const Indices& shape) {
  VariableOptions variable_options;
  variable_options.parse(options);
  return variable_options.resolve(to_scalar_type(dtype), shape, {}).global_layout;
}

void run_python_relay(py::object python_backend, const std::vector<std::string>& arguments) {
  PythonBackend backend(std::move(python_backend));
  run_relay(backend, arguments);
}

// The message may hold a path with lone surrogates.
py::object clean_python_message(const py::str& message) {
  const py::bytes encoded = message.attr("encode")("utf-8", "surrogatepass");
  return py::bytes(clean_adios2_message(encoded)).attr("decode")("utf-8", "surrogatepass");
}

void bind_run_directory(py::module_& module) {
  module.attr("MARKER_PREFIX") = kMarkerPrefix;
  module.attr("SESSION_PREFIX") = kSessionPrefix;
  module.attr("STEP_COUNT_FILE_NAME") = kStepCountFileName;
  module.attr("BP_INDEX_HEADER_SIZE") = kIndexHeaderBytes;
  module.def("list_numbered_entries", list_numbered_entries);
  module.def("is_run", is_run);
  module.def("check_run", check_run);
  module.def("check_parent_directory", check_parent_directory);
  module.def("check_replaceable", check_replaceable);

  py::class_<StepMerger>(module, "StepMerger")
      .def(py::init<std::vector<double>>())
      .def("add_step", &StepMerger::add_step)
      .def("finish", &StepMerger::finish)
      .def("take_steps", &StepMerger::take_steps)
      .def("get_prefix_length", &StepMerger::get_prefix_length);
}

}  // namespace

void bind_writer(py::module_& module) {
  py::register_local_exception_translator(translate_exception);
  bind_run_directory(module);

  module.attr("PACKET_VARIABLE") = Engine::kVariableName;
  module.attr("DEFAULT_TIMEOUT_SECONDS") = kDefaultTimeoutSeconds;
  module.def("clean_adios2_message", clean_python_message);
  module.def("get_compact_bp5_parameters", get_compact_bp5_parameters);
  module.def("get_sst_parameters", get_sst_parameters);
  module.def("open_on_interface", open_on_interface);
  module.def("run_relay", run_python_relay);
  module.def("check_options", [](const OptionMap& options) { VariableOptions().parse(options); });
  module.attr("MAX_BEST_EFFORT_POINTS") = kMaxBestEffortBlockSize;
  module.def("parse_thread_count", parse_thread_count);
  module.def("resolve_layout", resolve_layout);

  py::class_<PythonWriter>(module, "Writer")
      .def(py::init<py::object, const Path&, const OptionMap&, const PythonError&>())
      .def_property_readonly("bytes_written", &PythonWriter::get_bytes_written)
      .def_property_readonly("is_closed", &PythonWriter::is_closed)
      .def("check_can_begin_step", &PythonWriter::check_can_begin_step)
      .def("set_attributes", &PythonWriter::set_attributes)
      .def("begin_step", &PythonWriter::begin_step)
      .def("get_fill_value", &PythonWriter::get_fill_value)
      .def("put", &PythonWriter::put)
      .def("end_step", &PythonWriter::end_step)
      .def("close", &PythonWriter::close);
}

}  // namespace insitu
