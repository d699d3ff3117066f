"""What differs between the C dialects of GPUs. docs/architecture.md lists what else a new one needs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from symgraph.dtype import DTYPES, FLOAT32, FLOAT64, DType


class Dialect(NamedTuple):
    """One device's C: the header that makes the templates' text compile, and what its hardware offers.

    Most macros are what their names say; compare the two rows. The others:

    - `KERNEL(light)` starts a kernel. `light` is 1 if it should be given few registers.
    - `FUNCTION` starts a long function that kernels call. Inlined at each use, it would compile ten times slower.
    - `LOCAL` declares an array that a group shares, and `IN_LOCAL` qualifies a pointer into one.
    - `WORDS_PARAMETER(n)` declares the parameters that carry a launch's n words, and `WORDS` is their array.
    - `PAIR(type, real, imag)` makes a complex value, which is a struct.
    - `SHUFFLE_XOR` is needed only with `shuffles`, and must work within each run of `template.WARP` threads.
    - `sg_to_float16` and `sg_to_float32` are needed only with `converts_float16`. Halves are held as their bits.

    With `emulates_float64`, so is a float64: see doubles.py. Without `wide_atomics` the 64-bit macros are not used.
    """

    name: str
    types: str  # defines sg_int8 ... sg_float64
    macros: str
    overloads: bool = False  # a maths function has one name for all dtypes
    shuffles: bool = False  # the threads of a warp can swap registers
    float_atomics: bool = False
    converts_float16: bool = False
    wary_of_bytes: bool = False  # Mesa's compiler crashes on a struct of bytes, and on their quotients and powers
    hidden_zero: str | None = None  # added to the end of a loop that may break, whose trips Mesa would miscount
    wide_atomics: bool = True
    emulates_float64: bool = False

    @property
    def header(self) -> str:
        return self.types + self.macros


def _typedefs(dtypes: Iterable[DType], long: str) -> str:
    """`long` is the dialect's name for a 64-bit integer."""
    return "".join(f"typedef {dtype.c.format(long=long)} sg_{dtype};\n" for dtype in dtypes if dtype.c is not None)


_EVERYWHERE = [*(dtype for dtype in DTYPES.values() if dtype.is_integer or dtype.is_half), FLOAT32]

OPENCL = Dialect(
    name="opencl",
    types=_typedefs(_EVERYWHERE, "long")
    + """\
typedef struct { float real, imag; } sg_complex64;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double sg_float64;
typedef struct { double real, imag; } sg_complex128;
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
""",
    macros="""\
#define KERNEL(light) __kernel
#define FUNCTION __attribute__((noinline))
#define GLOBAL __global
#define LOCAL __local
#define IN_LOCAL __local
#define ALIGNED(n) __attribute__((aligned(n)))
#define UNROLL
#define NO_UNROLL
#define PAIR(type, real, imag) ((type){real, imag})
#define LOCAL_ID ((sg_int32)get_local_id(0))
#define GROUP_ID get_group_id(0)
#define GROUPS get_num_groups(0)
#define WORDS_PARAMETER(n) __global const sg_int64* table, sg_int64 first_word
#define WORDS (table + first_word)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ADD32 atomic_add
#define ADD64 atom_add
#define EXCHANGE32 atomic_xchg
#define EXCHANGE64 atom_xchg
#define CAS32(p, expected, value) atomic_cmpxchg((volatile __global uint*)(p), expected, value)
#define CAS64(p, expected, value) atom_cmpxchg((volatile __global ulong*)(p), expected, value)
#define FLOAT32_FROM_BITS as_float
#define FLOAT64_FROM_BITS as_double
#define BITS_OF_FLOAT32 as_uint
#define BITS_OF_FLOAT64 as_ulong
""",
    overloads=True,
    wary_of_bytes=True,
    hidden_zero="(sg_int32)get_global_offset(0)",
)

OPENCL_WITHOUT_FLOAT64 = OPENCL._replace(
    macros=OPENCL.macros
    + """\
#define sg_float64 sg_uint64
#define sg_complex128 sg_pair_of_bits
typedef struct { sg_uint64 real, imag; } sg_pair_of_bits;
#undef FLOAT64_FROM_BITS
#undef BITS_OF_FLOAT64
#define FLOAT64_FROM_BITS(x) (x)
#define BITS_OF_FLOAT64(x) (x)
""",
    emulates_float64=True,
)

CUDA = Dialect(
    name="cuda",
    types=_typedefs([*_EVERYWHERE, FLOAT64], "long long")
    + """\
typedef struct { float real, imag; } sg_complex64;
typedef struct { double real, imag; } sg_complex128;
""",
    macros="""\
template <int N> struct sg_words { sg_int64 at[N]; };
#define KERNEL(light) extern "C" __global__ __launch_bounds__(256, 1 - light)
#define FUNCTION static __device__ __noinline__
#define GLOBAL
#define LOCAL __shared__
#define IN_LOCAL
#define ALIGNED(n) alignas(n)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define PAIR(type, real, imag) (type{real, imag})
#define LOCAL_ID ((sg_int32)threadIdx.x)
#define GROUP_ID blockIdx.x
#define GROUPS gridDim.x
#define WORDS_PARAMETER(n) const sg_words<n> given
#define WORDS given.at
#define BARRIER __syncthreads()
#define SHUFFLE_XOR(value, span) __shfl_xor_sync(0xffffffffu, value, span)
#define ADD32 atomicAdd
#define ADD64 atomicAdd
#define EXCHANGE32 atomicExch
#define EXCHANGE64 atomicExch
#define CAS32(p, expected, value) atomicCAS((sg_uint32*)(p), (sg_uint32)(expected), (sg_uint32)(value))
#define CAS64(p, expected, value) atomicCAS((sg_uint64*)(p), (sg_uint64)(expected), (sg_uint64)(value))
#define FLOAT32_FROM_BITS __uint_as_float
#define FLOAT64_FROM_BITS(x) __longlong_as_double((sg_int64)(x))
#define BITS_OF_FLOAT32 __float_as_uint
#define BITS_OF_FLOAT64(x) ((sg_uint64)__double_as_longlong(x))
static __device__ __forceinline__ float sg_to_float32(unsigned short x) {
  float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y;
}
static __device__ __forceinline__ unsigned short sg_to_float16(float x) {
  unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;
}
""",
    shuffles=True,
    float_atomics=True,
    converts_float16=True,
)

# For kernels whose words the device itself changes, so that they cannot be parameters.
CUDA_ON_TABLES = CUDA._replace(
    macros=CUDA.macros
    + """\
#undef WORDS_PARAMETER
#undef WORDS
#define WORDS_PARAMETER(n) const sg_int64* table, sg_int64 first_word
#define WORDS (table + first_word)
"""
)
