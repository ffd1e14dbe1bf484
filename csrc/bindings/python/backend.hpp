// A Backend that forwards each call to a Python object, which uses Python's builds of MPI, ADIOS2 and zstd.
// See insitu_sr/writer/backend.py.
#pragma once

#include <pybind11/stl/filesystem.h>

#include "bindings/python/conversions.hpp"
#include "core/errors.hpp"
#include "writer/backend.hpp"

namespace insitu {

// Calls `function` with the GIL held, and converts a Python exception to a CollectiveError.
template <class Function>
auto call_with_gil(Function function) {
  py::gil_scoped_acquire acquire;
  try {
    return function();
  } catch (py::error_already_set& error) {
    throw CollectiveError(py::str(error.type().attr("__name__")),
                          py::bytes(py::str(error.value()).attr("encode")("utf-8", "replace")));
  }
}

// Returns a NumPy view of `values`, which Python must not use after the call that receives it.
template <class T>
py::array borrow_as_numpy(std::span<T> values) {
  return py::array_t<std::remove_const_t<T>>(values.size(), values.data(), py::none());
}

inline Bytes copy_buffer(const py::handle& buffer) {
  const py::buffer_info info = py::reinterpret_borrow<py::buffer>(buffer).request();
  const ByteSpan bytes = view_buffer(info);
  return {bytes.begin(), bytes.end()};
}

class PythonEngine : public Engine {
 public:
  explicit PythonEngine(py::object engine) : engine_(std::move(engine)) {}
  ~PythonEngine() override {
    call_with_gil([&] { engine_ = {}; });
  }

  void begin_step() override { call_method("begin_step"); }
  void put(ByteSpan block) override {
    call_with_gil([&] { engine_.attr("put")(kVariableName, borrow_as_numpy(block).attr("view")("int8"), true); });
  }
  void flush() override { call_method("flush"); }
  void end_step() override { call_method("end_step"); }
  void close() override { call_method("close"); }

 private:
  void call_method(const char* name) {
    call_with_gil([&] { engine_.attr(name)(); });
  }

  py::object engine_;
};

// The constructor and the destructor require the GIL. The other methods acquire it.
class PythonBackend : public Backend {
 public:
  explicit PythonBackend(py::object backend) : backend_(std::move(backend)) {
    rank = backend_.attr("rank").cast<int>();
    size = backend_.attr("size").cast<int>();
    supports_parallel_io = backend_.attr("supports_parallel_io").cast<bool>();
  }

  bool allreduce(std::span<std::int64_t> values, Reduction reduction, std::optional<double> timeout_seconds) override {
    const bool use_sum = reduction == Reduction::sum;
    return call_with_gil(
        [&] { return backend_.attr("allreduce")(borrow_as_numpy(values), use_sum, timeout_seconds).cast<bool>(); });
  }
  std::vector<Bytes> gather(ByteSpan local_bytes) override {
    return call_with_gil([&] {
      std::vector<Bytes> bytes_by_rank;
      for (const py::handle buffer : backend_.attr("gather")(borrow_as_numpy(local_bytes)))
        bytes_by_rank.push_back(copy_buffer(buffer));
      return bytes_by_rank;
    });
  }
  Bytes broadcast(ByteSpan local_bytes) override { return call_with_bytes("broadcast", local_bytes); }
  void send(ByteSpan bytes) override {
    call_with_gil([&] { backend_.attr("send")(borrow_as_numpy(bytes)); });
  }
  Bytes receive(int source_rank) override {
    return call_with_gil([&] { return copy_buffer(backend_.attr("receive")(source_rank)); });
  }

  void check_interrupt() override {
    call_with_gil([&] { backend_.attr("check_interrupt")(); });
  }
  void log_warning(const std::string& message) override {
    call_with_gil([&] { backend_.attr("log_warning")(decode_message(message)); });
  }

  std::unique_ptr<Engine> open_engine(const Path& path, const std::string& engine_type, const OptionMap& parameters,
                                      bool is_collective) override {
    return call_with_gil([&] {
      return std::make_unique<PythonEngine>(backend_.attr("open_engine")(path, engine_type, parameters, is_collective));
    });
  }
  std::vector<std::string> get_relay_command() override {
    return call_with_gil([&] { return backend_.attr("relay_command").cast<std::vector<std::string>>(); });
  }
  std::uint64_t get_free_bytes(const Path& directory) override {
    return call_with_gil([&] { return backend_.attr("get_free_bytes")(directory).cast<std::uint64_t>(); });
  }
  Bytes compress(ByteSpan bytes) override { return call_with_bytes("compress", bytes); }
  Bytes decompress(ByteSpan bytes) override { return call_with_bytes("decompress", bytes); }

 private:
  Bytes call_with_bytes(const char* method_name, ByteSpan bytes) {
    return call_with_gil([&] { return copy_buffer(backend_.attr(method_name)(borrow_as_numpy(bytes))); });
  }

  py::object backend_;
};

}  // namespace insitu
