// The few primitives that need PTX. Tests swap this file for a host version; all else is portable.

// The 16-bit floats are for storage only: arithmetic on them is done in f32.
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

__device__ inline float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
__device__ inline float widen(bf16 x) { return __uint_as_float((unsigned)x.bits << 16); }

__device__ inline f16 to_f16(float x) {
  f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}

// `pair * 0 + marks` in each half. From zero it stays zero until it meets an infinity or a NaN.
__device__ inline unsigned mark_not_finite(f16, unsigned pair, unsigned marks) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(marks) : "r"(pair), "r"(0));
  return marks;
}

#if __CUDA_ARCH__ >= 800
__device__ inline unsigned mark_not_finite(bf16, unsigned pair, unsigned marks) {
  asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(marks) : "r"(pair), "r"(0));
  return marks;
}

__device__ inline bf16 to_bf16(float x) {
  bf16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}

// Two numbers, rounded and packed into one word.
__device__ inline unsigned to_f16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
__device__ inline unsigned to_bf16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

// Unlike fmaxf and fminf, these pass NaN on. They hold -0.0 to be less than 0.0.
__device__ inline float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__device__ inline float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
// Turing has none of those instructions.
__device__ inline unsigned mark_not_finite(bf16, unsigned pair, unsigned marks) {
  // An exponent of all ones carries into the place of its sign.
  return marks | (((pair & 0x7f807f80) + 0x00800080) & 0x80008000);
}
__device__ inline bf16 to_bf16(float x) {
  const unsigned bits = __float_as_uint(x), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return {static_cast<unsigned short>(x != x ? 0x7fff : rounded >> 16)};
}
__device__ inline unsigned to_f16_pair(float low, float high) {
  return to_f16(low).bits | unsigned(to_f16(high).bits) << 16;
}
__device__ inline unsigned to_bf16_pair(float low, float high) {
  return to_bf16(low).bits | unsigned(to_bf16(high).bits) << 16;
}
__device__ inline float maximum(float a, float b) {
  float greater;
  asm("max.f32 %0, %1, %2;" : "=f"(greater) : "f"(a), "f"(b));
  return a != a || b != b ? __uint_as_float(0x7fffffff) : greater;
}
__device__ inline float minimum(float a, float b) {
  float less;
  asm("min.f32 %0, %1, %2;" : "=f"(less) : "f"(a), "f"(b));
  return a != a || b != b ? __uint_as_float(0x7fffffff) : less;
}
#endif

// The sums of two pairs.
__device__ inline unsigned add_pairs(f16, unsigned a, unsigned b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
__device__ inline unsigned add_pairs(bf16, unsigned a, unsigned b) {
  asm("fma.rn.bf16x2 %0, %0, %2, %1;" : "+r"(a) : "r"(b), "r"(0x3f803f80));
  return a;
}

// `bits & mask | set` in one instruction, where the compiler would take two.
__device__ inline unsigned mask_and_set(unsigned bits, unsigned mask, unsigned set) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(set));
  return bits;
}

// The nearest bytes of four numbers, in one word. They saturate, and NaN becomes zero.
template <bool SIGNED> __device__ inline unsigned nearest_bytes(float a, float b, float c, float d) {
  const auto onto = [](unsigned later, float first, float second) {
    const int low = __float2int_rn(first), high = __float2int_rn(second);
    if (SIGNED) asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;" : "+r"(later) : "r"(low), "r"(high));
    if (!SIGNED) asm("cvt.pack.sat.u8.s32.b32 %0, %2, %1, %0;" : "+r"(later) : "r"(low), "r"(high));
    return later;
  };
  return onto(onto(0, c, d), a, b);
}

#if __CUDA_ARCH__ >= 890
#define CONVERTS_FP8
__device__ inline unsigned short to_fp8_pair(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}
#endif

// 1 / x, to one unit in the last place, with no slow path.
__device__ inline float reciprocal(float x) {
  asm("rcp.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// 2^x, to two units in the last place. A subnormal result is zero.
__device__ inline float rough_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The next kernel may then start, and fetch its weights. It still waits for this one to end.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Until this returns a kernel may read constants, and touch nothing else in global memory.
// Every block must call it: that is what makes the order of kernels transitive.
__device__ inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  let_next_kernel_start();
}

// Adds one to a counter, which wraps after `last`, and returns what it held. Earlier writes are
// visible to whoever arrives later.
__device__ inline unsigned arrive(unsigned* counter, unsigned last) {
  unsigned before;
  asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(last) : "memory");
  return before;
}

// The driver defines it.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned holds);

// A graph's handle, or with plain launches a word that the host reads.
struct Condition { unsigned long long handle; unsigned* on_host; };

// Decides whether a loop takes another trip, or which side a branch takes.
__device__ inline void set_condition(Condition condition, bool holds) {
  if (condition.on_host) {
    *condition.on_host = holds;
  } else {
    cudaGraphSetConditional(condition.handle, holds);
  }
}
