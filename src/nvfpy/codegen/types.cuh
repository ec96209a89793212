// Types and conversions. A kernel gets only the sections whose names it mentions.

//# int8
typedef signed char int8;

//# int16
typedef short int16;

//# int64
typedef long long int64;

//# uint8
typedef unsigned char uint8;

//# uint16
typedef unsigned short uint16;

//# uint64
typedef unsigned long long uint64;

//# convert
template <class To, class From> __device__ inline To convert(From x) {
  // As in NumPy, a float reaches a small or unsigned integer through a wide signed one, and wraps.
  if constexpr (sizeof(From) < 4 || (From)0.5 == 0 || (To)0.5 != 0) return (To)x;
  else if constexpr (sizeof(To) < 4) return (To)(int)x;
  else if constexpr ((To)-1 > 0) return sizeof(To) < 8 || x < 0 ? (To)(long long)x : (To)x;
  else return (To)x;
}

//# round_to_odd
// Narrows so that a second rounding gives what a single one would have.
__device__ inline float round_to_odd(double x) {
  float near = (float)x;
  unsigned bits = __float_as_uint(near);
  if ((double)near == x || x != x) return near;
  return __uint_as_float((bits - (fabs((double)near) > fabs(x))) | 1);
}
template <class Integer> __device__ inline float round_to_odd(Integer x) {
  unsigned long long size = x < 0 ? 0 - (unsigned long long)x : x;
  unsigned long long low = (1ull << (size >> 51 ? 40 : size >> 38 ? 27 : size >> 24 ? 14 : 0)) - 1;
  float near = (float)((size | ((size & low) + low)) & ~low);
  return x < 0 ? -near : near;
}

//# narrow_bits
// A float's bits in a format with E exponent and M mantissa bits, rounded to nearest even; `too_big` past `largest`.
template <int E, int M> __device__ inline unsigned narrow_bits(float x, unsigned largest, unsigned too_big, unsigned nan) {
  const int bias = (1 << (E - 1)) - 1, dropped = 23 - M;
  unsigned bits = __float_as_uint(x), sign = bits >> 31 << (E + M), size = bits & 0x7fffffff;
  if (size > 0x7f800000) return sign | nan;
  if (size < (128 - bias) << 23) {  // Subnormal: the adder rounds at the right place.
    const unsigned pivot = (128 - bias + dropped) << 23;
    return sign | (__float_as_uint(__uint_as_float(size) + __uint_as_float(pivot)) - pivot);
  }
  size = (size - ((127 - bias) << 23) + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
  return sign | (size > largest ? too_big : size);
}

//# widen_bits
// The finite float that such bits stand for.
template <int E, int M> __device__ inline float widen_bits(unsigned bits) {
  unsigned size = bits & ((1 << (E + M)) - 1), sign = bits >> (E + M) << 31;
  return __uint_as_float(sign | size << (23 - M)) * __uint_as_float((255 - (1 << (E - 1))) << 23);
}

//# bfloat16
struct bfloat16 { unsigned short bits; };
template <> __device__ inline float convert<float, bfloat16>(bfloat16 x) {
#ifdef __CUDA_ARCH__
  float y;
  asm("mov.b32 %0, {0, %1};" : "=f"(y) : "h"(x.bits));
  return y;
#else
  return __uint_as_float((unsigned)x.bits << 16);
#endif
}
template <> __device__ inline bfloat16 convert<bfloat16, float>(float x) {
#if __CUDA_ARCH__ >= 800
  bfloat16 y;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
#else
  unsigned bits = __float_as_uint(x);
  return {(unsigned short)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

//# float16
struct float16 { unsigned short bits; };
#ifdef __CUDA_ARCH__
template <> __device__ inline float convert<float, float16>(float16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
template <> __device__ inline float16 convert<float16, float>(float x) { float16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); return y; }
template <> __device__ inline float16 convert<float16, double>(double x) { float16 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x)); return y; }
#else
template <> inline float convert<float, float16>(float16 x) { return (float)__builtin_bit_cast(_Float16, x.bits); }
template <> inline float16 convert<float16, float>(float x) { return __builtin_bit_cast(float16, (_Float16)x); }
template <> inline float16 convert<float16, double>(double x) { return __builtin_bit_cast(float16, (_Float16)x); }
#endif

//# float8_e4m3fn
// As in ml_dtypes, overflow gives NaN. The hardware conversion saturates instead.
struct float8_e4m3fn { unsigned char bits; };
template <> __device__ inline float convert<float, float8_e4m3fn>(float8_e4m3fn x) {
  return (x.bits & 0x7f) == 0x7f ? __uint_as_float(x.bits >> 7 << 31 | 0x7fc00000) : widen_bits<4, 3>(x.bits);
}
template <> __device__ inline float8_e4m3fn convert<float8_e4m3fn, float>(float x) {
#if __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return {(unsigned char)(fabsf(x) > 464.0f ? pair | 0x7f : pair)};
#else
  return {(unsigned char)narrow_bits<4, 3>(x, 0x7e, 0x7f, 0x7f)};
#endif
}

//# float8_e5m2
struct float8_e5m2 { unsigned char bits; };
template <> __device__ inline float convert<float, float8_e5m2>(float8_e5m2 x) { return convert<float>(float16{(unsigned short)(x.bits << 8)}); }
template <> __device__ inline float8_e5m2 convert<float8_e5m2, float>(float x) { return {(unsigned char)narrow_bits<5, 2>(x, 0x7b, 0x7c, 0x7e)}; }

//# complex32
struct alignas(4) complex32 { float16 real, imag; };

//# complex64
struct alignas(8) complex64 { float real, imag; };

//# complex128
struct alignas(16) complex128 { double real, imag; };
