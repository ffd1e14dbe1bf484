#include "core/simd.hpp"

#include <algorithm>
#include <atomic>

#include "core/errors.hpp"

namespace insitu {
namespace {

InstructionSet detect_widest_instruction_set() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2") || !__builtin_cpu_supports("fma"))
    return InstructionSet::portable;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return has_avx512 ? InstructionSet::avx512 : InstructionSet::avx2;
#else
  return InstructionSet::portable;
#endif
}

std::atomic<InstructionSet> active_instruction_set{detect_widest_instruction_set()};

}  // namespace

InstructionSet get_active_instruction_set() { return active_instruction_set.load(std::memory_order_relaxed); }

std::vector<std::string> list_instruction_sets() {
  std::vector<std::string> names{"portable", "avx2", "avx512"};
  names.resize(static_cast<size_t>(detect_widest_instruction_set()) + 1);
  return names;
}

void set_instruction_set(const std::string& name) {
  const auto names = list_instruction_sets();
  const auto match = std::ranges::find(names, name);
  if (match == names.end()) throw_invalid_argument("this processor does not support the instruction set " + name);
  active_instruction_set = static_cast<InstructionSet>(match - names.begin());
}

}  // namespace insitu
