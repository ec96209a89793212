// Scalar functions with NumPy's meaning, where C++ has none or another.

//# maximum
template <class T> __device__ inline T maximum(T a, T b) { return a != a || a > b ? a : b; }
#if __CUDA_ARCH__ >= 800
template <> __device__ inline float maximum(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif

//# minimum
template <class T> __device__ inline T minimum(T a, T b) { return a != a || a < b ? a : b; }
#if __CUDA_ARCH__ >= 800
template <> __device__ inline float minimum(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif

//# wrapping_abs
template <class T> __device__ inline T wrapping_abs(T x) { return x < 0 ? (T)(0 - (unsigned long long)x) : x; }

//# sign_of
template <class T> __device__ inline T sign_of(T x) { return x != x ? x : (T)((x > (T)0) - (x < (T)0)); }

//# truncated_remainder
template <class T> __device__ inline T truncated_remainder(T a, T b) { return b == 0 || ((T)-1 < 0 && b == (T)-1) ? 0 : a % b; }

//# floor_remainder
template <class T> __device__ inline T floor_remainder(T a, T b) {
  if constexpr ((T)0.5 != 0) {
    T rest = fmod(a, b);
    return rest == 0 ? copysign((T)0, b) : (b < 0) != (rest < 0) ? rest + b : rest;
  } else {
    T rest = truncated_remainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
}

//# floor_divide
template <class T> __device__ inline T floor_divide(T a, T b) {
  if constexpr ((T)0.5 != 0) {
    if (b == 0) return a / b;
    T rest = fmod(a, b), exact = (a - rest) / b;
    if (rest != 0 && (b < 0) != (rest < 0)) exact -= 1;
    if (exact == 0) return copysign((T)0, a / b);
    T whole = floor(exact);
    return exact - whole > (T)0.5 ? whole + 1 : whole;
  } else {
    if (b == 0) return 0;
    if ((T)-1 < 0 && b == (T)-1) return (T)(0 - (unsigned long long)a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
}

//# hypotenuse
// CUDA's hypot can round the largest double up to infinity.
template <class T> __device__ inline T hypotenuse(T a, T b) {
  T size = hypot(a, b), large = fmax(fabs(a), fabs(b));
  return sizeof(T) == 8 && isinf(size) && fmin(fabs(a), fabs(b)) < large * (T)0x1p-27 ? large : size;
}

//# integer_power
template <class T> __device__ inline T integer_power(T base, T exponent) {
  if (exponent < 0) return base == 1 || (base == (T)-1 && !(exponent & 1)) ? 1 : base == (T)-1 ? base : 0;
  unsigned long long result = 1, square = base;
  for (; exponent; exponent >>= 1, square *= square)
    if (exponent & 1) result *= square;
  return (T)result;
}

//# common_divisor
template <class T> __device__ inline T common_divisor(T a, T b) {
  unsigned long long x = a < 0 ? 0 - (unsigned long long)a : a, y = b < 0 ? 0 - (unsigned long long)b : b;
  while (y) {
    unsigned long long rest = x % y;
    x = y, y = rest;
  }
  return (T)x;
}

//# shift_left
template <class T> __device__ inline T shift_left(T x, T by) {
  return (unsigned long long)by < 8 * sizeof(T) ? (T)((unsigned long long)x << by) : 0;
}

//# shift_right
template <class T> __device__ inline T shift_right(T x, T by) {
  return (unsigned long long)by < 8 * sizeof(T) ? x >> by : x < 0 ? (T)-1 : 0;
}

//# count_bits
template <class T> __device__ inline unsigned count_bits(T x) { return sizeof(T) == 8 ? __popcll(x) : __popc(x); }

//# highest_bit
template <class T> __device__ inline unsigned highest_bit(T x) { return sizeof(T) == 8 ? 63u - __clzll(x) : 31u - __clz(x); }

//# exp_approx
// Squaring the root is cheaper than the hardware's own handling of subnormal results.
__device__ inline float exp_approx(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 0.72134752f));
  return x * x;
#else
  return expf(x);
#endif
}

//# exp_of_gap
// For terms of a sum that also holds exp(0): those that lose bits here are too small to count.
__device__ inline float exp_of_gap(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
#else
  return expf(x);
#endif
}

//# shifted_exponent
// All but the last line depend on the row alone, so the compiler computes them once for all its elements.
__device__ inline float shifted_exponent(float x, float top, float rate) {
  top = fabsf(top) <= 0x1.fffffep127f ? top : 0;
  rate = fabsf(top * rate) < 0x1p24f ? rate : __uint_as_float(__float_as_uint(rate) & 0x7f800000);
  return fmaf(x, rate, -(top * rate));
}

//# exponent_excess
__device__ inline float exponent_excess(float top, float rate) {
  return shifted_exponent(fabsf(top) <= 0x1.fffffep127f ? top : 0, top, rate);
}

//# exp2_flushed
__device__ inline float exp2_flushed(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return x < -126 ? 0 : exp2f(x);
#endif
}

//# pack_float16 kind=f16
//# pack_bfloat16 kind=bf16
__device__ inline unsigned $name(float low, float high) {
  unsigned pair;
  asm("cvt.rn.${kind}x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

//# paired_add_float16 kind=f16 x=a y=0x3c003c00u z=b
//# paired_add_bfloat16 kind=bf16 x=a y=0x3f803f80u z=b
//# paired_subtract_float16 kind=f16 x=b y=0xbc00bc00u z=a
//# paired_subtract_bfloat16 kind=bf16 x=b y=0xbf80bf80u z=a
//# paired_multiply_float16 kind=f16 x=a y=b z=0x80008000u
//# paired_multiply_bfloat16 kind=bf16 x=a y=b z=0x80008000u
// With a factor of 1 or -1, or an addend of -0: before sm_90 this is the only instruction for pairs of bfloat16.
__device__ inline unsigned $name(unsigned a, unsigned b) {
  unsigned pair;
  asm("fma.rn.${kind}x2 %0, %1, %2, %3;" : "=r"(pair) : "r"($x), "r"($y), "r"($z));
  return pair;
}

//# and_or
// ptxas would take two instructions for two constants.
__device__ inline unsigned and_or(unsigned x, unsigned mask, unsigned bits) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
#else
  return (x & mask) | bits;
#endif
}

//# round_as_bfloat16
__device__ inline float round_as_bfloat16(float x) { return __uint_as_float(pack_bfloat16(0.0f, x)); }

//# full_exp_of_gap
// For the same terms, where the sum must keep float32's accuracy: the library's, for those that count, in half the
// instructions. The product rounds down, and `lost` makes up for that. Saturating turns its NaN at -inf into 0.
__device__ inline float full_exp_of_gap(float x) {
#ifdef __CUDA_ARCH__
  float power = __fmul_rd(x, 1.44269504f), lost = __saturatef(fmaf(power, -0.693147181f, x));
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return fmaf(power, lost, power);
#else
  return expf(x);
#endif
}

//# falling_sigmoid
// 1 / (1 + exp(x)). The quarters keep the reciprocal a normal number.
__device__ inline float falling_sigmoid(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(fmaf(x, 1.44269504f, -2)));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x + 0.25f));
  return x * 0.25f;
#else
  return 1 / (1 + expf(x));
#endif
}

//# divide_in_range
// The compiler's own sequence for an exact quotient, without its branch. A result of 2^-60 or more in size is right:
// an overflow, or an extreme divisor, gives NaN. Elements that share a divisor share `inverse`.
__device__ inline float divide_in_range(float a, float b) {
  float inverse = 1 / b;
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
  inverse = fmaf(inverse, fmaf(-b, inverse, 1), inverse);
#endif
  inverse = fabsf(b) >= 0x1p-40f && fabsf(b) <= 0x1p40f ? inverse : __uint_as_float(0x7fffffff);
  float quotient = a * inverse;
  return fmaf(fmaf(-b, quotient, a), inverse, quotient);
}

//# divide_approx
// The scale keeps the reciprocal a normal number. A divisor that many elements share is inverted once.
__device__ inline float divide_approx(float a, float b) {
#ifdef __CUDA_ARCH__
  float scale = fabsf(b) > 0x1p126f ? 0.25f : fabsf(b) < 0x1p-126f ? 0x1p24f : 1.0f, reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(b * scale));
  return a * scale * reciprocal;
#else
  return a / b;
#endif
}

//# divide_by_positive
// For a divisor that is zero or at least 2^-100, whose reciprocal cannot overflow.
__device__ inline float divide_by_positive(float a, float b) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(b) : "f"(b * 0.25f));
  return a * (b * 0.25f);
#else
  return a / b;
#endif
}

//# tanh_approx
__device__ inline float tanh_approx(float x) {
#ifdef __CUDA_ARCH__
  float power, share;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(fabsf(x) * 2.8853900f));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(power + 1));
  return fabsf(x) < 0.0625f ? x * fmaf(x * x, -0.33333334f, 1) : copysignf(fmaf(share, -2, 1), x);
#else
  return tanhf(x);
#endif
}

//# tanh_beside_one
// Small results are right to 2^-22 but not in all their own bits, which adding 1 drops anyway.
__device__ inline float tanh_beside_one(float x) {
#ifdef __CUDA_ARCH__
  float power, share;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(fabsf(x) * 2.8853900f));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(power + 1));
  return copysignf(fmaf(share, -2, 1), x);
#else
  return tanhf(x);
#endif
}

//# sqrt_approx
__device__ inline float sqrt_approx(float x) {
#ifdef __CUDA_ARCH__
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return sqrtf(x);
#endif
}

//# count_reciprocal
template <class T> __device__ inline T count_reciprocal(T count) { return 1 / count; }
#ifdef __CUDA_ARCH__
// Unlike rcp.approx, this folds when the count is known.
template <> __device__ inline float count_reciprocal(float count) { asm("div.approx.ftz.f32 %0, 0f3F800000, %0;" : "+f"(count)); return count; }
// A division would branch to its slow path, which keeps neighbouring steps from overlapping.
template <> __device__ inline double count_reciprocal(double count) {
  const double guess = count_reciprocal((float)count), error = fma(-count, guess, 1.0);
  return fma(guess, fma(error, error, error), guess);
}
#endif

//# philox
// Philox 4x32-10. Neighbouring elements ask for words of one block, which the compiler then computes once.
__device__ inline unsigned philox(unsigned long long seed, unsigned long long offset, unsigned long long block, int word) {
  unsigned k0 = seed, k1 = seed >> 32, c0 = offset, c1 = offset >> 32, c2 = block, c3 = block >> 32;
#pragma unroll
  for (int round = 0; round < 10; round++, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    unsigned long long first = 0xD2511F53ull * c0, second = 0xCD9E8D57ull * c2;
    c0 = (unsigned)(second >> 32) ^ c1 ^ k0, c1 = second;
    c2 = (unsigned)(first >> 32) ^ c3 ^ k1, c3 = first;
  }
  return word == 0 ? c0 : word == 1 ? c1 : word == 2 ? c2 : c3;
}

//# box_muller
// sqrt(-2 log(radial)) * sin(angular * pi / 2). Series take the library's place, so that every machine gets the same bits.
template <class T> __device__ inline T box_muller(T radial, T angular) {
  int exponent;
  T mantissa = frexp(radial, &exponent);
  if (mantissa < (T)0.7071067811865476) mantissa *= 2, exponent--;
  T ratio = (mantissa - 1) / (mantissa + 1), angle = angular * (T)1.5707963267948966, series = 0, sine = 1;
#pragma unroll
  for (int term = sizeof(T) == 4 ? 5 : 10; term > 0; term--) {
    series = series * (ratio * ratio) + 1 / (T)(2 * term - 1);
    sine = 1 - sine * (angle * angle) * (1 / (T)(2 * term * (2 * term + 1)));
  }
  return sqrt(exponent * (T)-1.3862943611198906 - 4 * ratio * series) * (angle * sine);
}

//# magic_div
__device__ inline int magic_div(int number, unsigned multiplier, int shift) { return (__umulhi(number, multiplier) + number) >> shift; }

//# index_in_range
template <class T> __device__ inline bool index_in_range(T index, index_t extent) {
  return index < 0 ? (long long)index >= -(long long)extent : (unsigned long long)index < (unsigned long long)extent;
}

//# clamp_index
template <class T> __device__ inline index_t clamp_index(T index, index_t extent) {
  if constexpr (sizeof(T) + ((T)-1 > 0) <= sizeof(index_t)) {  // It fits, so nothing needs 64 bits.
    const index_t wrapped = index < 0 ? index + extent : index, bounded = wrapped < extent - 1 ? wrapped : extent - 1;
    return bounded > 0 ? bounded : 0;
  } else {
    if (!index_in_range(index, extent)) return index < 0 ? 0 : extent - 1;
    return index < 0 ? (index_t)index + extent : (index_t)index;
  }
}

//# is_brain_float
template <class T> constexpr bool is_brain_float = false;
template <> constexpr bool is_brain_float<bfloat16> = true;

//# half_add since=900 instruction=add.rn widened=x+y
//# half_subtract since=900 instruction=sub.rn widened=x-y
//# half_multiply since=900 instruction=mul.rn widened=x*y
//# half_maximum since=800 instruction=max.NaN widened=maximum(x,y)
//# half_minimum since=800 instruction=min.NaN widened=minimum(x,y)
template <class T> __device__ inline T $name(T a, T b) {
#if __CUDA_ARCH__ >= $since
  if (is_brain_float<T>) asm("$instruction.bf16 %0, %1, %2;" : "=h"(a.bits) : "h"(a.bits), "h"(b.bits));
  else asm("$instruction.f16 %0, %1, %2;" : "=h"(a.bits) : "h"(a.bits), "h"(b.bits));
  return a;
#else
  const float x = convert<float>(a), y = convert<float>(b);
  return convert<T>($widened);
#endif
}
