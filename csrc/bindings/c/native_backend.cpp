#include "bindings/c/native_backend.hpp"

#include <adios2.h>
#include <dlfcn.h>
#include <zstd.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <numeric>
#include <thread>

#include "core/errors.hpp"
#include "writer/adios2_message.hpp"

namespace insitu {
namespace {

constexpr int kRootRank = 0;
constexpr int kMessageTag = 0;
constexpr size_t kMaxChunkBytes = 1 << 30;  // MPI's counts are of type int.
constexpr std::chrono::milliseconds kPollInterval{1};
constexpr int kZstdLevel = 1;

class Adios2Engine : public Engine {
 public:
  // With MPI_COMM_NULL, the engine is serial.
  Adios2Engine(const Path& path, const std::string& engine_type, const OptionMap& parameters,
               [[maybe_unused]] MPI_Comm comm)
      : path_(path) {
    call_adios2([&] {
#if ADIOS2_USE_MPI
      if (comm != MPI_COMM_NULL) adios_.emplace(comm);
#endif
      if (!adios_) adios_.emplace();
      adios2::IO io = adios_->DeclareIO("insitu-sr");
      io.SetEngine(engine_type);
      io.SetParameters(parameters);
      io.AddTransport("File", {{"Library", "POSIX"}});
      variable_ = io.DefineVariable<std::int8_t>(kVariableName, {}, {}, {1});
      engine_ = io.Open(path, adios2::Mode::Write);
    });
  }

  void begin_step() override {
    call_adios2([&] { engine_.BeginStep(); });
  }
  void put(ByteSpan block) override {
    call_adios2([&] {
      variable_.SetSelection({{}, {block.size()}});
      engine_.Put(variable_, reinterpret_cast<const std::int8_t*>(block.data()), adios2::Mode::Sync);
    });
  }
  void flush() override {
    call_adios2([&] { engine_.PerformDataWrite(); });
  }
  void end_step() override {
    call_adios2([&] { engine_.EndStep(); });
  }
  void close() override {
    call_adios2([&] { engine_.Close(); });
  }

 private:
  // Calls `function`, and converts an ADIOS2 exception to an I/O error that names the path.
  void call_adios2(const std::function<void()>& function) const {
    try {
      function();
    } catch (const std::exception& error) {
      throw CollectiveError("OSError", "cannot write " + path_.string() + ": " + clean_adios2_message(error.what()));
    }
  }

  Path path_;
  std::optional<adios2::ADIOS> adios_;
  adios2::Variable<std::int8_t> variable_;
  adios2::Engine engine_;
};

void check_mpi_status(int status) {
  if (status == MPI_SUCCESS) return;
  char cause[MPI_MAX_ERROR_STRING] = "";
  int length;
  MPI_Error_string(status, cause, &length);
  throw std::runtime_error(std::string("MPI failed: ") + cause);
}

bool is_mpi_active() {
  int is_initialized = 0;
  int is_finalized = 0;
  MPI_Initialized(&is_initialized);
  MPI_Finalized(&is_finalized);
  return is_initialized && !is_finalized;
}

// Returns whether `request` completes within `timeout_seconds`.
bool wait_with_timeout(MPI_Request& request, double timeout_seconds) {
  const double start_time = MPI_Wtime();
  do {
    int is_complete = 0;
    check_mpi_status(MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE));
    if (is_complete) return true;
    std::this_thread::sleep_for(kPollInterval);
  } while (MPI_Wtime() - start_time < timeout_seconds);
  return false;
}

// Calls transfer(data, byte_count) on consecutive chunks of `bytes`. `transfer` returns an MPI status.
void transfer_in_chunks(ByteSpan bytes, const std::function<int(void*, int)>& transfer) {
  for (size_t offset = 0; offset < bytes.size(); offset += kMaxChunkBytes) {
    const size_t byte_count = std::min(bytes.size() - offset, kMaxChunkBytes);
    check_mpi_status(transfer(const_cast<std::uint8_t*>(bytes.data() + offset), byte_count));
  }
}

// Returns `result` unless it is a zstd error code.
size_t check_zstd_result(size_t result) {
  if (ZSTD_isError(result)) throw CorruptRecordError(concat("zstd failed: ", ZSTD_getErrorName(result)));
  return result;
}

class NativeBackend : public Backend {
 public:
  explicit NativeBackend(MPI_Comm comm) {
    supports_parallel_io = ADIOS2_USE_MPI;
    if (comm == MPI_COMM_NULL) return;
    if (!is_mpi_active()) throw_invalid_argument("MPI is not initialised");
    int is_intercommunicator = 0;
    check_mpi_status(MPI_Comm_test_inter(comm, &is_intercommunicator));
    if (is_intercommunicator) throw_invalid_argument("comm must be an intracommunicator");
    check_mpi_status(MPI_Comm_dup(comm, &comm_));
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm_, &rank);
    MPI_Comm_size(comm_, &size);
  }
  ~NativeBackend() override {
    if (comm_ != MPI_COMM_NULL && !has_pending_request_ && is_mpi_active()) MPI_Comm_free(&comm_);
  }

  bool allreduce(std::span<std::int64_t> values, Reduction reduction, std::optional<double> timeout_seconds) override {
    if (!is_mpi_active()) throw_invalid_argument("MPI was finalised before the writer was closed");
    auto buffer = std::make_unique<std::vector<std::int64_t>>(values.begin(), values.end());
    const MPI_Op operation = reduction == Reduction::sum ? MPI_SUM : MPI_MAX;
    MPI_Request request;
    check_mpi_status(
        MPI_Iallreduce(MPI_IN_PLACE, buffer->data(), buffer->size(), MPI_INT64_T, operation, comm_, &request));
    if (timeout_seconds && !wait_with_timeout(request, *timeout_seconds)) {
      static_cast<void>(buffer.release());  // The pending request still uses the buffer and the communicator.
      has_pending_request_ = true;
      return false;
    }
    check_mpi_status(MPI_Wait(&request, MPI_STATUS_IGNORE));
    std::ranges::copy(*buffer, values.begin());
    return true;
  }

  std::vector<Bytes> gather(ByteSpan local_bytes) override {
    std::int64_t total_size[] = {std::ssize(local_bytes)};
    allreduce(total_size, Reduction::sum, std::nullopt);
    if (total_size[0] > INT32_MAX) {
      throw_invalid_argument(
          concat("the ranks' attributes and block lists take ", total_size[0], " bytes, past the limit of 2 GiB"));
    }
    const int local_size = local_bytes.size();
    std::vector<int> sizes(rank == kRootRank ? size : 0);
    check_mpi_status(MPI_Gather(&local_size, 1, MPI_INT, sizes.data(), 1, MPI_INT, kRootRank, comm_));
    std::vector<int> offsets(sizes.size());
    std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
    Bytes gathered(rank == kRootRank ? total_size[0] : 0);
    check_mpi_status(MPI_Gatherv(local_bytes.data(), local_size, MPI_BYTE, gathered.data(), sizes.data(),
                                 offsets.data(), MPI_BYTE, kRootRank, comm_));
    std::vector<Bytes> bytes_by_rank;
    for (size_t source_rank = 0; source_rank < sizes.size(); ++source_rank) {
      const auto begin = gathered.begin() + offsets[source_rank];
      bytes_by_rank.emplace_back(begin, begin + sizes[source_rank]);
    }
    return bytes_by_rank;
  }

  Bytes broadcast(ByteSpan local_bytes) override {
    std::uint64_t byte_count = local_bytes.size();
    check_mpi_status(MPI_Bcast(&byte_count, 1, MPI_UINT64_T, kRootRank, comm_));
    Bytes bytes = rank == kRootRank ? Bytes(local_bytes.begin(), local_bytes.end()) : Bytes(byte_count);
    transfer_in_chunks(bytes,
                       [&](void* data, int count) { return MPI_Bcast(data, count, MPI_BYTE, kRootRank, comm_); });
    return bytes;
  }

  void send(ByteSpan bytes) override {
    const std::uint64_t byte_count = bytes.size();
    check_mpi_status(MPI_Ssend(&byte_count, 1, MPI_UINT64_T, kRootRank, kMessageTag, comm_));
    transfer_in_chunks(
        bytes, [&](void* data, int count) { return MPI_Send(data, count, MPI_BYTE, kRootRank, kMessageTag, comm_); });
  }

  Bytes receive(int source_rank) override {
    std::uint64_t byte_count;
    check_mpi_status(MPI_Recv(&byte_count, 1, MPI_UINT64_T, source_rank, kMessageTag, comm_, MPI_STATUS_IGNORE));
    Bytes bytes(byte_count);
    transfer_in_chunks(bytes, [&](void* data, int count) {
      return MPI_Recv(data, count, MPI_BYTE, source_rank, kMessageTag, comm_, MPI_STATUS_IGNORE);
    });
    return bytes;
  }

  void log_warning(const std::string& message) override { std::fprintf(stderr, "insitu-sr: %s\n", message.c_str()); }

  std::unique_ptr<Engine> open_engine(const Path& path, const std::string& engine_type, const OptionMap& parameters,
                                      bool is_collective) override {
    return std::make_unique<Adios2Engine>(path, engine_type, parameters, is_collective ? comm_ : MPI_COMM_NULL);
  }

  // The relay executable is installed in this library's directory.
  std::vector<std::string> get_relay_command() override {
    Dl_info library;
    dladdr(reinterpret_cast<void*>(&make_native_backend), &library);
    return {Path(library.dli_fname).replace_filename("insitu_sr_relay")};
  }

  std::uint64_t get_free_bytes(const Path& directory) override { return std::filesystem::space(directory).available; }

  Bytes compress(ByteSpan bytes) override {
    Bytes output(ZSTD_compressBound(bytes.size()));
    output.resize(
        check_zstd_result(ZSTD_compress(output.data(), output.size(), bytes.data(), bytes.size(), kZstdLevel)));
    return output;
  }

  // It uses the streaming API, so that a corrupt size in the frame's header cannot cause a large allocation.
  Bytes decompress(ByteSpan bytes) override {
    const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
    ZSTD_inBuffer input_buffer{bytes.data(), bytes.size(), 0};
    ZSTD_outBuffer output_buffer{};
    Bytes output;
    bool is_frame_complete = false;
    while (!is_frame_complete && output_buffer.pos == output_buffer.size) {
      output.resize(2 * output.size() + bytes.size() + 1);
      output_buffer.dst = output.data();
      output_buffer.size = output.size();
      is_frame_complete = check_zstd_result(ZSTD_decompressStream(context.get(), &output_buffer, &input_buffer)) == 0;
    }
    output.resize(output_buffer.pos);
    return output;
  }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
  bool has_pending_request_ = false;
};

}  // namespace

std::unique_ptr<Backend> make_native_backend(MPI_Comm comm) { return std::make_unique<NativeBackend>(comm); }

}  // namespace insitu
