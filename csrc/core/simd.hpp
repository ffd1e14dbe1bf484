// Portable vector types, and run-time dispatch of a kernel to the widest supported instruction set.
#pragma once

#include <new>
#include <string>
#include <type_traits>
#include <vector>

#include "core/geometry.hpp"

namespace insitu {

constexpr int kCacheLineBytes = 64;

enum class InstructionSet { portable, avx2, avx512 };

InstructionSet get_active_instruction_set();

// Returns the names of the instruction sets that this processor supports, widest last.
std::vector<std::string> list_instruction_sets();

// Selects the instruction set `name` for all threads. Throws std::invalid_argument if it is unsupported.
void set_instruction_set(const std::string& name);

template <int Value>
using IntConstant = std::integral_constant<int, Value>;

// A vector of T with a size of VectorBytes.
template <class T, int VectorBytes>
struct Simd {
  typedef T Vector __attribute__((vector_size(VectorBytes)));
  static constexpr int lanes = VectorBytes / sizeof(T);

  // `source` need not be aligned.
  static INSITU_INLINE Vector load(const T* source) {
    Vector vector;
    __builtin_memcpy(&vector, source, VectorBytes);
    return vector;
  }

  // `destination` need not be aligned.
  static INSITU_INLINE void store(T* destination, const Vector& vector) {
    __builtin_memcpy(destination, &vector, VectorBytes);
  }

  // Returns `factor` times `values` plus `sums`, rounded once, which is the same on every instruction set.
  static INSITU_INLINE Vector multiply_add(T factor, const Vector& values, const Vector& sums) {
    Vector result;
#pragma GCC unroll 16
    for (int lane = 0; lane < lanes; ++lane) result[lane] = __builtin_fmaf(values[lane], factor, sums[lane]);
    return result;
  }
};

// An allocator that aligns to cache lines.
template <class T>
struct CacheAligned {
  using value_type = T;

  CacheAligned() = default;
  template <class U>
  CacheAligned(CacheAligned<U>) {}

  T* allocate(size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t{kCacheLineBytes}));
  }
  void deallocate(T* pointer, size_t) { ::operator delete(pointer, std::align_val_t{kCacheLineBytes}); }
  bool operator==(const CacheAligned&) const = default;
};

using Floats = std::vector<float, CacheAligned<float>>;

#if defined(__x86_64__)
template <class Kernel>
__attribute__((target("avx2,bmi2,fma"))) void run_avx2(Kernel& kernel) {
  kernel(IntConstant<32>{});
}

template <class Kernel>
__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi2,fma"))) void run_avx512(Kernel& kernel) {
  kernel(IntConstant<64>{});
}
#endif

// Calls kernel(IntConstant<N>), where N is the active instruction set's vector size in bytes. Only inlined code is
// compiled for that instruction set, so mark `kernel` INSITU_LAMBDA and its callees INSITU_INLINE.
template <class Kernel>
void run_vectorised(Kernel kernel) {
#if defined(__x86_64__)
  if (get_active_instruction_set() == InstructionSet::avx512) return run_avx512(kernel);
  if (get_active_instruction_set() == InstructionSet::avx2) return run_avx2(kernel);
#endif
  kernel(IntConstant<16>{});
}

}  // namespace insitu
