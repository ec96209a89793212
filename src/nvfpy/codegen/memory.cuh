// One thread's accesses to memory. Whatever involves other threads is in the kernel IR, not here.

//# Words
template <int Bytes> struct alignas(Bytes) Words { unsigned word[Bytes / 4]; };
template <> struct alignas(2) Words<2> { unsigned short word[1]; };

//# load_vector
template <int Bytes> __device__ inline void load_vector(void* to, const void* from, bool wanted = true) {
  Words<Bytes> words = {};
  if (wanted) words = *(const Words<Bytes>*)from;
  *(Words<Bytes>*)to = words;
}

//# store_vector
template <int Bytes> __device__ inline void store_vector(void* to, const void* from) { *(Words<Bytes>*)to = *(const Words<Bytes>*)from; }

//# store_global_16 policy=
//# store_evicting_16 policy=.cs
// Left to itself, the compiler may part a vector's words next to a branch, and store them one by one.
__device__ inline void $name(void* to, const void* from) {
  const Words<16> words = *(const Words<16>*)from;
#ifdef __CUDA_ARCH__
  asm volatile("st.global$policy.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
               "r"(words.word[0]), "r"(words.word[1]), "r"(words.word[2]), "r"(words.word[3]) : "memory");
#else
  *(Words<16>*)to = words;
#endif
}

//# load_realigned
// Elements `start` to `stop` of a vector at any offset. It reads only aligned vectors that hold one of them, so it
// never touches another page.
template <int Bytes, class T> __device__ inline void load_realigned(T* to, const T* base, index_t offset, index_t start, index_t stop, bool wanted = true) {
  const int count = Bytes / 4, elements = Bytes / sizeof(T), ahead = offset & (elements - 1), skip = ahead * sizeof(T);
  const T* aligned = base + (offset - ahead);
  alignas(Bytes) unsigned word[2 * count];
  load_vector<Bytes>(word, aligned, wanted && start + ahead < elements);
  load_vector<Bytes>(word + count, aligned + elements, wanted && ahead && stop + ahead > elements);
#pragma unroll
  for (int step = count / 2; step; step /= 2)
#pragma unroll
    for (int i = 0; i < count + step; i++) word[i] = skip & step * 4 ? word[i + step] : word[i];
  Words<Bytes> words;
#pragma unroll
  for (int i = 0; i < count; i++) words.word[i] = sizeof(T) < 4 ? __funnelshift_r(word[i], word[i + 1], skip * 8) : word[i];
  *(Words<Bytes>*)to = words;
}

//# disguise
template <int Count> __device__ inline void disguise(void* registers, unsigned zero) {
#pragma unroll
  for (int i = 0; i < Count; i++) ((unsigned*)registers)[i] ^= zero;
}

//# in_block
// The same place in the shared memory of another block of the cluster.
template <class T> __device__ inline T* in_block(T* local, unsigned rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(local) : "r"(rank));
  return local;
}

//# load_acquire
__device__ inline int load_acquire(const int* from) {
  int value;
  asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

//# store_release
__device__ inline void store_release(int* to, int value) { asm volatile("st.release.gpu.b32 [%0], %1;" ::"l"(to), "r"(value) : "memory"); }

//# add_acq_rel
__device__ inline int add_acq_rel(int* to, int value) {
  asm volatile("atom.acq_rel.gpu.add.s32 %0, [%1], %0;" : "+r"(value) : "l"(to) : "memory");
  return value;
}

//# add_relaxed
template <class T> __device__ inline T add_relaxed(T* to, T value) { return atomicAdd(to, value); }
template <> __device__ inline long long add_relaxed(long long* to, long long value) {
  return atomicAdd((unsigned long long*)to, (unsigned long long)value);
}

//# TensorMap
struct alignas(64) TensorMap { unsigned long long opaque[16]; };

//# Table
// The parameters of `Count` horizontally fused stages, and the first block after each.
template <class Row, int Count> struct Table {
  Row row[Count];
  int end[Count + Count % 2];

  // The blocks begin at `start`. A search's loads wait for each other, so first guess that the stages are equally large.
  __device__ int find(int block, int start) const {
    const int guess = __fdividef((block - start + 0.5f) * Count, end[Count - 1] - start);
    if (Count > 1 && guess < Count && block < end[guess] && (!guess || block >= end[guess - 1])) return guess;
    int low = 0, high = Count - 1;
    while (low < high) {
      int middle = (low + high) / 2;
      if (block < end[middle]) high = middle;
      else low = middle + 1;
    }
    return low;
  }
};

//# add_release
__device__ inline void add_release(int* to, int value) { asm volatile("red.release.gpu.add.s32 [%0], %1;" ::"l"(to), "r"(value) : "memory"); }

//# reinterpret
template <class To, class From> __device__ inline To reinterpret(From x) {
  union { From from; To to; } both = {x};
  return both.to;
}

//# Bits
template <int Bytes> struct Bits { unsigned word; };
template <> struct Bits<8> { unsigned long long word; };

//# maximum_relaxed atomic=atomicMax better=maximum
//# minimum_relaxed atomic=atomicMin better=minimum
// Floats have no such instruction. NaN wins, and most values lose without a write.
template <class T> __device__ inline T $name(T* to, T value) {
  if constexpr ((T)0.5 == 0) {
    return $atomic(to, value);
  } else {
    typedef decltype(Bits<sizeof(T)>::word) Word;
    T seen = *(volatile T*)to;
    while (seen == seen && $better(seen, value) != seen) {
      const Word expected = reinterpret<Word>(seen), found = atomicCAS((Word*)to, expected, reinterpret<Word>(value));
      if (found == expected) break;
      seen = reinterpret<T>(found);
    }
    return seen;
  }
}

//# matching_lanes
// match.any does the same, but takes a turn for each different value in the warp.
template <int Count> __device__ inline unsigned matching_lanes(unsigned value) {
  unsigned lanes = ~0u;
#pragma unroll
  for (int bit = 0; bit < Count; bit++) {
    unsigned alike;
    asm volatile("{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, 0xffffffff; @!set not.b32 %0, %0; }"
                 : "=r"(alike) : "r"(value & 1u << bit));
    lanes &= alike;
  }
  return lanes;
}
