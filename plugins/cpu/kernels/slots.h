// How a matmul packs and multiplies fp32 or bf16. A slot is four bytes of a packed operand: one
// fp32 value, or two bf16 values that are neighbours in depth, the axis K that is summed over.
#pragma once

#include "packed.h"
#include "tile.h"

namespace trainer::cpu::TRAINER_ISA {

/// The types that the results and the addends of both kinds of slots can have.
struct ResultTypes {
  template <class Body>
  static void with_elements(Values values, Body body) {
    with_f32_or_bf16(values, body);
  }
};

/// One fp32 value in each slot.
struct Singles : ResultTypes {
  using Element = float;
  static constexpr int64_t per_slot = 1;

  /// The slots of a line that runs along the depth, and has `present` more values.
  template <class Pointer>
  static Floats along(Pointer from, int64_t present) {
    return present >= lanes ? load(from) : load(from, Part{present});
  }

  /// The slots of a line that runs across the depth. `next` leads to the line after it, or is 0.
  template <class Pointer, class Extent>
  static Floats across(Pointer from, int64_t /*next*/, Extent extent) {
    return load(from, extent);
  }

  [[gnu::always_inline]] static Floats add(Floats sum, Floats a, Floats b) {
    return add_product(sum, a, b);
  }

  template <class Result, class Extent>
  static void store_sums(Result* to, Floats sums, Extent extent) {
    store(to, sums, extent);
  }
};

#ifdef __AVX512F__
/// Two bf16 values in each slot, rounded as they are packed. It needs AVX512_BF16.
struct Pairs : ResultTypes {
  using Element = Bf16;
  static constexpr int64_t per_slot = 2;

  static Floats along(const Bf16* from, int64_t present) {
    const __mmask32 mask = present >= 2 * lanes ? ~0U : (1U << present) - 1;
    return reinterpret_cast<Floats>(_mm512_maskz_loadu_epi16(mask, from));
  }

  template <class Pointer>
  static Floats along(Pointer from, int64_t present) {
    return rounded(Singles::along(from, present),
                   Singles::along(from + lanes, max(0, present - lanes)));
  }

  template <class Extent>
  static Floats across(const Bf16* from, int64_t next, Extent extent) {
    const auto words = [&](const Bf16* line) {
      return widened(load_bits<HalfWords>(line, extent));
    };
    return reinterpret_cast<Floats>(words(from) |
                                    (next != 0 ? words(from + next) << 16U : Words{}));
  }

  template <class Pointer, class Extent>
  static Floats across(Pointer from, int64_t next, Extent extent) {
    const Floats halves =
        rounded(load(from, extent), next != 0 ? load(from + next, extent) : Floats{});
    const Ints in_turn = lane_numbers() | ((lane_numbers() + lanes) << 16);
    return reinterpret_cast<Floats>(_mm512_maskz_permutexvar_epi16(
        ~0U, reinterpret_cast<__m512i>(in_turn), reinterpret_cast<__m512i>(halves)));
  }

  [[gnu::always_inline]] static Floats add(Floats sum, Floats a, Floats b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }

  template <class Extent>
  static void store_sums(float* to, Floats sums, Extent extent) {
    store(to, sums, extent);
  }

  template <class Extent>
  static void store_sums(Bf16* to, Floats sums, Extent extent) {
    store_bits(to, rounded_natively(sums), extent);
  }

  /// The values of `first` and then those of `second`, in bf16.
  static Floats rounded(Floats first, Floats second) {
    Floats both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first), "v"(second));
    return both;
  }
};
#endif

}  // namespace trainer::cpu::TRAINER_ISA
