#include "writer/session/coalescing_engine.hpp"

#include "core/crc32.hpp"
#include "format/container/run_directory.hpp"

namespace insitu {
namespace {

constexpr size_t kMaxBufferBytes = 128 << 10;  // BP5's metadata is 0.2% of an ADIOS2 step of this size.

}  // namespace

CoalescingEngine::CoalescingEngine(std::unique_ptr<Engine> engine, const Path& directory)
    : data_file_(directory / "data.0"), step_count_file_(directory / kStepCountFileName), engine_(std::move(engine)) {}

void CoalescingEngine::put(ByteSpan block) {
  if (is_engine_step_open_ || buffer_.size() + block.size() > kMaxBufferBytes) {
    begin_engine_step();
    engine_->put(block);
    return;
  }
  data_file_.write_at(block, buffer_offset_ + buffer_.size());
  buffer_.insert(buffer_.end(), block.begin(), block.end());
}

void CoalescingEngine::flush() {
  if (is_engine_step_open_) engine_->flush();
}

void CoalescingEngine::end_step() {
  end_engine_step();
  ByteWriter out;
  out.write_fixed(++step_count_);
  append_crc32(out);
  step_count_file_.write_at(out.bytes, 0);
}

void CoalescingEngine::close() {
  if (!buffer_.empty()) begin_engine_step();
  end_engine_step();
  engine_->close();
}

void CoalescingEngine::begin_engine_step() {
  if (is_engine_step_open_) return;
  engine_->begin_step();
  is_engine_step_open_ = true;
  if (!buffer_.empty()) engine_->put(buffer_);
  buffer_.clear();
}

void CoalescingEngine::end_engine_step() {
  if (!is_engine_step_open_) return;
  engine_->end_step();
  is_engine_step_open_ = false;
  buffer_offset_ = data_file_.get_size();  // This includes the padding that ADIOS2 appends.
}

}  // namespace insitu
