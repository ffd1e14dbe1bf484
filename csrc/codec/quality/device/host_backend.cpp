// Runs the device encoder's kernels as plain loops, so that they can be tested without a GPU. The bytes are the same.
#include <atomic>
#include <cstring>
#include <numeric>

#include "codec/quality/device/backend.hpp"
#include "codec/quality/device/field_kernels.hpp"

namespace insitu::device {
namespace {

struct HostExecutor {
  LoopOrder order;

  template <class Visit>
  void for_each(int count, Visit visit) const {
    if (count == 0) return;
    // Each stride is coprime to `count`, so every index comes once.
    int stride = order == LoopOrder::forward ? 1 : order == LoopOrder::reversed ? count - 1 : int(count * 0.618);
    while (std::gcd(stride, count) != 1) ++stride;
    for (int index = order == LoopOrder::forward ? count - 1 : 0, remaining = count; remaining > 0; --remaining) {
      index += stride;
      if (index >= count) index -= count;
      visit(index);
    }
  }

  template <class GetTerms, class Combine>
  auto reduce(int count, GetTerms get_terms, Combine combine) const {
    using Terms = decltype(get_terms(0));
    std::vector<Terms> terms(count);
    for_each(count, [&](int index) { terms[index] = get_terms(index); });
    std::array<double, std::tuple_size_v<Terms>> totals;
    for (size_t n = 0; n < totals.size(); ++n) {
      std::array<double, kThreadCount> partials{};
      for (int index = 0; index < count; ++index)
        partials[index % kThreadCount] = combine(partials[index % kThreadCount], terms[index][n]);
      const auto reduce_warp = [&](double* lanes) {
        for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
          for (int lane = 0; lane < distance; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + distance]);
        }
        return lanes[0];
      };
      std::array<double, kWarpSize> warp_totals;
      for (int warp = 0; warp < kWarpSize; ++warp) warp_totals[warp] = reduce_warp(&partials[warp * kWarpSize]);
      totals[n] = reduce_warp(warp_totals.data());
    }
    return totals;
  }

  static Counter fetch_add(Counter* counter, Counter increment) { return (*counter += increment) - increment; }
};

class HostBackend final : public Backend {
 public:
  explicit HostBackend(LoopOrder order) : executor_{order} {}

  int get_executor_count() const override { return 1 + int(executor_.order); }

  // The contents depend on the loop order, so that a read of uninitialised memory changes the result.
  DeviceBuffer allocate(size_t size, MemoryKind) override {
    DeviceBuffer buffer(new std::byte[size], std::default_delete<std::byte[]>());
    std::memset(buffer.get(), executor_.order == LoopOrder::forward ? 0x55 : 0xff, size);
    return buffer;
  }

  void copy(void* target, const void* source, size_t size) override { std::memcpy(target, source, size); }

  void queue_round(const FieldJob& job, int executor_count) override {
    executor_.for_each(executor_count, [&](int index) { encode_tiles(executor_, job, index, executor_count); });
    update_search(executor_, job);
  }

  void synchronize() override {}

 private:
  HostExecutor executor_;
};

std::atomic<bool> is_emulating = false;
std::atomic<LoopOrder> emulated_order = LoopOrder::forward;

}  // namespace

void emulate_device(std::optional<LoopOrder> order) {
  emulated_order = order.value_or(LoopOrder::forward);
  is_emulating = order.has_value();
}

bool has_backend(const std::optional<Device>& device) { return device || is_emulating; }

std::unique_ptr<Backend> make_backend(const std::optional<Device>& device) {
  return device ? make_cuda_backend(*device) : std::make_unique<HostBackend>(emulated_order);
}

}  // namespace insitu::device
