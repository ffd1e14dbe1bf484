// Stores many small steps in one ADIOS2 step, because BP5 adds about 280 bytes of metadata to each of its steps.
//
// A small block is written directly to the data file, at the offset that ADIOS2 will write next, so it survives a
// crash and is visible to readers. It is also buffered. ADIOS2 later receives the buffer as one block, and rewrites the
// same bytes at the same offset. md.idx then counts fewer steps than were written, so a separate file holds the count.
#pragma once

#include "writer/backend.hpp"
#include "writer/session/output_file.hpp"

namespace insitu {

class CoalescingEngine : public Engine {
 public:
  // `engine` must be a serial BP5 engine that has just opened `directory`, and that puts no padding before a step.
  CoalescingEngine(std::unique_ptr<Engine> engine, const Path& directory);

  void begin_step() override {}
  void put(ByteSpan block) override;
  void flush() override;
  void end_step() override;
  void close() override;

 private:
  // Begins an ADIOS2 step with `buffer_` as its first block, unless one is open.
  void begin_engine_step();
  // Ends the ADIOS2 step, if one is open.
  void end_engine_step();

  OutputFile data_file_;
  OutputFile step_count_file_;
  std::unique_ptr<Engine> engine_;
  Bytes buffer_;                     // The bytes of the data file that ADIOS2 has not received.
  std::uint64_t buffer_offset_ = 0;  // Their offset in the data file.
  std::uint32_t step_count_ = 0;
  bool is_engine_step_open_ = false;
};

}  // namespace insitu
