// CUDA C++'s own words, for a compiler of host code. It follows image.h. Like NVRTC, it brings no
// system header. A kernel that uses a word which is missing here fails to compile.

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __device__
#define __global__
#define __constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __grid_constant__
// compile.py finds the kernels by this mark.
#define __launch_bounds__(threads, ...) standin_bound{threads}
// Blocks run one after another. compile.py gives each kernel a section of its own.
#define __shared__ static __attribute__((section("shared_arrays")))

typedef unsigned long size_t;

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) ushort4 { unsigned short x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

static thread_view standin_view;
struct standin_axes { unsigned x; };
#define threadIdx (standin_axes{standin_view.thread})
#define blockIdx (standin_axes{standin_view.block})
#define blockDim (standin_axes{standin_view.threads})
#define gridDim (standin_axes{standin_view.blocks})

// Threads change only at barriers and shuffles, so every other step is atomic.
inline void __syncthreads() { standin_view.meet_block(); }
inline void __syncwarp(unsigned mask = ~0u) { standin_view.meet_warp(mask, 0); }
inline void __threadfence() {}
template <class T> T atomicAdd(T *at, T value) { T old = *at; *at = old + value; return old; }
template <class T> T atomicMin(T *at, T value) { T old = *at; *at = value < old ? value : old; return old; }
template <class T> T atomicMax(T *at, T value) { T old = *at; *at = value > old ? value : old; return old; }
template <class T> T atomicExch(T *at, T value) { T old = *at; *at = value; return old; }
template <class T> T atomicCAS(T *at, T was, T value) { T old = *at; *at = old == was ? value : old; return old; }
template <class T> T __ldg(const T *at) { return *at; }
template <class T> T __ldcg(const T *at) { return *at; }
template <class T> T __ldcs(const T *at) { return *at; }
template <class T> void __stcs(T *at, T value) { *at = value; }

template <class To, class From> To standin_cast(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
    int source = (threadIdx.x % 32 & -width) + (lane & (width - 1));
    return standin_cast<T>(standin_view.meet_warp(mask, standin_cast<unsigned long>(value))[source]);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32) {
    int lane = threadIdx.x % 32, source = lane ^ flipped;
    return __shfl_sync(mask, value, source / width > lane / width ? lane : source);
}

inline float __uint_as_float(unsigned x) { return standin_cast<float>(x); }
inline float __int_as_float(int x) { return standin_cast<float>(x); }
inline unsigned __float_as_uint(float x) { return standin_cast<unsigned>(x); }
inline int __float_as_int(float x) { return standin_cast<int>(x); }
inline double __longlong_as_double(long long x) { return standin_cast<double>(x); }
inline long long __double_as_longlong(double x) { return standin_cast<long long>(x); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned long bytes = (unsigned long)high << 32 | low, result = 0;
    for (int i = 0; i < 4; i++)
        result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

#define ORDERED(T) \
    inline T min(T a, T b) { return a < b ? a : b; } \
    inline T max(T a, T b) { return a > b ? a : b; }
ORDERED(int) ORDERED(unsigned) ORDERED(long) ORDERED(unsigned long) ORDERED(long long)
#undef ORDERED
inline int abs(int x) { return x < 0 ? -x : x; }
inline long abs(long x) { return x < 0 ? -x : x; }

// The C library's functions, overloaded as CUDA has them.
#define MATHS(name, parameters, arguments) \
    extern "C" double name parameters(double); \
    extern "C" float name##f parameters(float); \
    inline float name parameters(float) { return name##f arguments; }
#define ONE(T) (T x)
#define TWO(T) (T x, T y)
#define THREE(T) (T x, T y, T z)
#define OF_ONE(name) MATHS(name, ONE, (x))
#define OF_TWO(name) MATHS(name, TWO, (x, y))
OF_ONE(exp) OF_ONE(exp2) OF_ONE(expm1) OF_ONE(log) OF_ONE(log2) OF_ONE(log1p) OF_ONE(sqrt)
OF_ONE(tanh) OF_ONE(sin) OF_ONE(cos) OF_ONE(acos) OF_ONE(fabs) OF_ONE(floor) OF_ONE(ceil)
OF_ONE(rint) OF_ONE(trunc) OF_TWO(fmin) OF_TWO(fmax) OF_TWO(pow) OF_TWO(copysign)
MATHS(fma, THREE, (x, y, z))
#undef MATHS
#undef ONE
#undef TWO
#undef THREE
#undef OF_ONE
#undef OF_TWO
#define FLOATING(T) \
    inline T min(T a, T b) { return fmin(a, b); } \
    inline T max(T a, T b) { return fmax(a, b); } \
    inline T rsqrt(T x) { return 1 / sqrt(x); } \
    inline T cospi(T x) { return __builtin_cosl(3.14159265358979323846264L * x); } \
    inline T sinpi(T x) { return __builtin_sinl(3.14159265358979323846264L * x); } \
    inline bool isnan(T x) { return __builtin_isnan(x); } \
    inline bool isinf(T x) { return __builtin_isinf(x); } \
    inline bool isfinite(T x) { return __builtin_isfinite(x); }
FLOATING(float) FLOATING(double)
#undef FLOATING

// An `asm` statement becomes a call of its instruction's name, with its operands in order.
inline void ptx_cvt_f32_f16(float &to, unsigned short bits) { to = standin_cast<_Float16>(bits); }
inline void ptx_cvt_rn_f16_f32(unsigned short &to, float x) { to = standin_cast<unsigned short>((_Float16)x); }
inline void ptx_ex2_approx_ftz_f32(float &to, float x) { to = x < -126 ? 0 : exp2(x); }

template <class T> constexpr unsigned standin_is_pointer = 0;
template <class T> constexpr unsigned standin_is_pointer<T *> = 1;

template <auto function> struct standin_kernel;
template <class... P, void (*function)(P...)> struct standin_kernel<function> {
    // The elements of a braced list are evaluated in order.
    struct call { call(P... values) { function(values...); } };
    static void run(void **parameters) { call{*(P *)*parameters++...}; }
    static constexpr kernel_entry entry(unsigned most_threads, char *shared_start, char *shared_end) {
        return {run, &standin_view, shared_start, shared_end, most_threads,
                sizeof...(P), {{sizeof(P), standin_is_pointer<P>}...}};
    }
};
