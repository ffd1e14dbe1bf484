// Uses carry-less multiplication where the processor has it, and else the slicing-by-16 algorithm.
#include "core/crc32.hpp"

#if defined(__x86_64__)
#include <wmmintrin.h>
#endif

#include <array>
#include <cstring>

namespace insitu {
namespace {

constexpr std::uint32_t kReflectedPolynomial = 0xEDB88320;
constexpr int kSliceCount = 16;

// kTables[n][b] is the remainder of byte b followed by n zero bytes.
constexpr auto kTables = [] {
  std::array<std::array<std::uint32_t, 256>, kSliceCount> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ (remainder & 1 ? kReflectedPolynomial : 0);
      table[byte] = remainder;
    }
  }
  return tables;
}();

std::uint32_t update_by_table(std::uint32_t crc, ByteSpan bytes) {
  for (; bytes.size() >= kSliceCount; bytes = bytes.subspan(kSliceCount)) {
    std::uint32_t next_crc = 0;
    for (int n = kSliceCount - 1; n >= 0; --n) {
      next_crc ^= kTables[kSliceCount - 1 - n][bytes[n] ^ (n < 4 ? (crc >> 8 * n) & 0xFF : 0)];
    }
    crc = next_crc;
  }
  for (const std::uint8_t byte : bytes) crc = (crc >> 8) ^ kTables[0][(crc ^ byte) & 0xFF];
  return crc;
}

#if defined(__x86_64__)
constexpr size_t kFoldBytes = 64;

// Folds each 64 bytes into the next by carry-less multiplication, which keeps their remainder. See Gopal et al., "Fast
// CRC computation for generic polynomials using PCLMULQDQ instruction". `bytes` are a positive multiple of 64.
__attribute__((target("pclmul"))) std::uint32_t update_by_folding(std::uint32_t crc, ByteSpan bytes) {
  constexpr size_t kVectorCount = kFoldBytes / sizeof(__m128i);
  const __m128i factors = _mm_set_epi64x(0x1C6E41596, 0x154442BD4);  // x^480 and x^544 modulo the polynomial
  const auto* vectors = reinterpret_cast<const __m128i_u*>(bytes.data());
  __m128i sums[kVectorCount];
  std::memcpy(sums, bytes.data(), kFoldBytes);
  sums[0] ^= _mm_cvtsi32_si128(crc);
  for (size_t first = kVectorCount; first < bytes.size() / sizeof(__m128i); first += kVectorCount) {
#pragma GCC unroll 4
    for (size_t index = 0; index < kVectorCount; ++index) {
      sums[index] = _mm_clmulepi64_si128(sums[index], factors, 0x00) ^
                    _mm_clmulepi64_si128(sums[index], factors, 0x11) ^ _mm_loadu_si128(vectors + first + index);
    }
  }
  return update_by_table(0, {reinterpret_cast<const std::uint8_t*>(sums), kFoldBytes});
}
#endif

}  // namespace

std::uint32_t compute_crc32(ByteSpan bytes) {
  std::uint32_t crc = ~0u;
#if defined(__x86_64__)
  if (bytes.size() >= kFoldBytes && __builtin_cpu_supports("pclmul")) {
    crc = update_by_folding(crc, bytes.first(bytes.size() / kFoldBytes * kFoldBytes));
    bytes = bytes.last(bytes.size() % kFoldBytes);
  }
#endif
  return ~update_by_table(crc, bytes);
}

void append_crc32(ByteWriter& out) { out.write_fixed(compute_crc32(out.bytes)); }

ByteSpan verify_crc32(ByteSpan bytes) {
  ByteReader in{bytes};
  const ByteSpan contents = in.read_bytes(bytes.size() - std::min(bytes.size(), sizeof(std::uint32_t)));
  const auto stored_crc = in.read_fixed<std::uint32_t>();
  const std::uint32_t computed_crc = compute_crc32(contents);
  if (stored_crc != computed_crc) {
    throw CorruptRecordError(concat("stored checksum ", stored_crc, " differs from computed checksum ", computed_crc));
  }
  return contents;
}

}  // namespace insitu
