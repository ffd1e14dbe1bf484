#include "writer/encoding/block_capture.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>

namespace insitu {
namespace {

constexpr size_t kHugePageBytes = 2 << 20;
constexpr size_t kBufferAlignment = 64;

struct FreeDeleter {
  void operator()(void* memory) const { std::free(memory); }
};
using Buffer = std::unique_ptr<void, FreeDeleter>;

// Huge pages make the first copy into a large buffer several times faster.
Buffer allocate_buffer(size_t byte_count) {
  const bool is_large = byte_count >= 2 * kHugePageBytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_large ? kHugePageBytes : kBufferAlignment, byte_count)) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (is_large) madvise(memory, byte_count, MADV_HUGEPAGE);
#endif
  return Buffer(memory);
}

// One level of the copy's nested loops.
struct Loop {
  Index length;
  Index stride;  // Of the source, in bytes.
};

template <size_t ValueSize>
void gather_row(const char* source, Loop row, char* target) {
  for (Index index = 0; index < row.length; ++index)
    std::memcpy(target + index * ValueSize, source + index * row.stride, ValueSize);
}

// Copies the values that `loops` visit to consecutive addresses from `target`, and returns the end of the copy.
char* copy_values(const char* source, std::span<const Loop> loops, int value_size, char* target) {
  const Loop loop = loops.front();
  if (loops.size() > 1) {
    for (Index index = 0; index < loop.length; ++index)
      target = copy_values(source + index * loop.stride, loops.subspan(1), value_size, target);
    return target;
  }
  if (loop.stride == value_size) {
    std::memcpy(target, source, loop.length * value_size);
  } else {
    constexpr std::array kGatherFunctions{gather_row<1>, gather_row<2>, gather_row<4>, gather_row<8>};
    kGatherFunctions.at(std::countr_zero(unsigned(value_size)))(source, loop, target);
  }
  return target + loop.length * value_size;
}

// Copies `array` to `target` in the order of its memory, and returns the strides of the copy.
Indices copy_in_memory_order(const ArrayView& array, const Indices& count, int value_size, void* target) {
  Indices axes_fastest_first(count.size());
  std::iota(axes_fastest_first.rbegin(), axes_fastest_first.rend(), 0);
  std::ranges::stable_sort(axes_fastest_first, {}, [&](Index axis) { return std::abs(array.stride[axis]); });
  Indices target_stride(count.size());
  std::vector<Loop> loops{{1, value_size}};
  for (Index value_count = 1; const Index axis : axes_fastest_first) {
    target_stride[axis] = value_count;
    value_count *= count[axis];
    const Loop loop{count[axis], array.stride[axis] * value_size};
    Loop& inner = loops.front();
    if (inner.length == 1) {
      inner = loop;
    } else if (loop.length == 1 || loop.stride == inner.length * inner.stride) {
      inner.length *= loop.length;
    } else {
      loops.insert(loops.begin(), loop);
    }
  }
  copy_values(static_cast<const char*>(array.data), loops, value_size, static_cast<char*>(target));
  return target_stride;
}

}  // namespace

class BlockCapturer::HostBufferPool {
 public:
  using Entry = std::pair<size_t, Buffer>;  // The first member is the buffer's size.

  // Returns a buffer of `byte_count` to twice that many bytes.
  Entry take_buffer(size_t byte_count) {
    const std::lock_guard lock(mutex_);
    const auto entry = idle_buffers_.lower_bound(byte_count);
    if (entry != idle_buffers_.end() && entry->first <= 2 * byte_count) {
      const auto node = idle_buffers_.extract(entry);
      return {node.key(), std::move(node.mapped())};
    }
    idle_buffers_.erase(idle_buffers_.begin(), entry);  // Otherwise the pool of a growing block would keep every size.
    return {byte_count, allocate_buffer(byte_count)};
  }

  void release_buffer(Entry entry) {
    const std::lock_guard lock(mutex_);
    idle_buffers_.insert(std::move(entry));
  }

 private:
  std::mutex mutex_;
  std::multimap<size_t, Buffer> idle_buffers_;
};

BlockCapturer::BlockCapturer() : host_pool_(std::make_shared<HostBufferPool>()) {}

std::shared_ptr<const ArrayView> BlockCapturer::capture(const ArrayView& array, const Indices& count, int value_size) {
  if (array.device) return device_capturer_.capture(array, count, value_size);
  struct Copy {
    Copy(std::shared_ptr<HostBufferPool> pool, size_t byte_count) : pool(pool), entry(pool->take_buffer(byte_count)) {}
    ~Copy() { pool->release_buffer(std::move(entry)); }

    std::shared_ptr<HostBufferPool> pool;
    HostBufferPool::Entry entry;
    ArrayView view{};
  };
  const Index byte_count = std::accumulate(count.begin(), count.end(), Index(value_size), std::multiplies{});
  const auto copy = std::make_shared<Copy>(host_pool_, byte_count);
  void* data = copy->entry.second.get();
  copy->view = {data, copy_in_memory_order(array, count, value_size, data)};
  return {copy, &copy->view};
}

}  // namespace insitu
