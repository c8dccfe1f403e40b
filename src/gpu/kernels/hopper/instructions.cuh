/* Hopper's instructions: barriers in shared memory, the tensor memory accelerator (TMA) and the
 * warpgroup's matrix product (wgmma). Shared memory is named by 32-bit addresses. Operands lie
 * there in lines of 64 values, whose eight packs are swizzled by the address, as TMA leaves them.
 */
#ifndef WICK_GPU_KERNELS_HOPPER_INSTRUCTIONS_CUH
#define WICK_GPU_KERNELS_HOPPER_INSTRUCTIONS_CUH

#include "gpu/kernels/kernel.cuh"

#include <cuda.h>

enum {
    GROUP_WARPS = 4,
    WARPGROUP = GROUP_WARPS * WARP,
    LINE = 64,
    LINE_BYTES = 2 * LINE,
    LINE_PACKS = LINE / WIDE,
    SWIZZLE_BYTES = 8 * LINE_BYTES, /* the pattern's period */
    STEP = 16,                      /* the depth of one product */
};

DEVICE_FUNCTION unsigned shared_address(const void *pointer)
{
    return (unsigned)__cvta_generic_to_shared(pointer);
}

DEVICE_FUNCTION unsigned swizzled(unsigned line, unsigned pack_in_line)
{
    return line * LINE_BYTES + (pack_in_line ^ line % 8) * 16;
}

/* Two halves, each all ones if that byte of `flags` has its top bit set. */
DEVICE_FUNCTION unsigned halves_where(unsigned flags, int low_byte, int high_byte)
{
    const unsigned signs = 0x8888 | high_byte * 0x1100 | low_byte * 0x11;
    unsigned mask = 0;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(mask) : "r"(flags), "r"(signs));
    return mask;
}

/* Like __syncthreads, for `threads` that name the same `id`. */
DEVICE_FUNCTION void sync_threads(int id, int threads)
{
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/* A warpgroup that only fetches gives up registers, and the others take them. */
template <int REGISTERS>
DEVICE_FUNCTION void shrink_to(void)
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE_FUNCTION void grow_to(void)
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

/* ---- Barriers ---- */

typedef uint64_t barrier;

DEVICE_FUNCTION void barrier_init(barrier *b, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(b)), "r"(arrivals)
                 : "memory");
}

/* Puts this thread's use of shared memory before that of TMA and of products. */
DEVICE_FUNCTION void fence_async(void)
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* One arrival, after which the phase also awaits that many bytes from TMA. */
DEVICE_FUNCTION void arrive_expecting(barrier *b, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(b)),
                 "r"(bytes)
                 : "memory");
}

DEVICE_FUNCTION void arrive_as_warp(barrier *b)
{
    __syncwarp();
    if (threadIdx.x % WARP == 0)
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(b))
                     : "memory");
}

/* Waits for the end of the phase with that parity. On a new barrier, 1 has just ended. */
DEVICE_FUNCTION void wait_for(barrier *b, int parity)
{
    for (int ended = 0; !ended;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                     "  selp.b32 %0, 1, 0, p; }"
                     : "=r"(ended)
                     : "r"(shared_address(b)), "r"(parity)
                     : "memory");
}

/* ---- Copies ---- */

/* Starts to copy the map's box from that corner. What lies outside the tensor reads as zeros. */
DEVICE_FUNCTION void copy_box(unsigned to, const CUtensorMap *map, int4 corner, barrier *done)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
                 "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w),
                 "r"(shared_address(done))
                 : "memory");
}

DEVICE_FUNCTION void prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* Left to itself, the compiler would branch around the store and all that leads to it. */
DEVICE_FUNCTION void store_if(bool wanted, unsigned to, const unsigned (&words)[4])
{
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0;"
                 "  @p st.shared.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"((int)wanted),
                 "r"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

/* Stores four 8x8 matrices of a product, transposed. Lane i names row i % 8 of matrix i / 8. */
DEVICE_FUNCTION void store_transposed(unsigned row, const unsigned (&words)[4])
{
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
}

/* The reverse, for two matrices. */
DEVICE_FUNCTION void load_transposed(unsigned row, unsigned (&words)[2])
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(row)
                 : "memory");
}

/* ---- Products ---- */

/* A matrix in shared memory, as wgmma's descriptor. It counts in units of 16 bytes. */
typedef struct {
    unsigned low, high;
} operand;

/* Its lines come in eights, `stride` bytes apart, and it may start at any line. If they run across
 * the sum, each further 64 columns lie `next` bytes on. */
DEVICE_FUNCTION operand operand_at(unsigned address, unsigned stride, unsigned next = 16)
{
    const unsigned swizzle_128 = 1U << 30;
    return {next / 16 << 16 | address / 16, swizzle_128 | stride / 16};
}

DEVICE_FUNCTION operand moved(operand matrix, unsigned bytes)
{
    return {matrix.low + bytes / 16, matrix.high};
}

#define SUMS_8(d, i)                                                                               \
    "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]),    \
        "+f"(d[i + 6]), "+f"(d[i + 7])
#define SUMS_32(d, i) SUMS_8(d, i), SUMS_8(d, i + 8), SUMS_8(d, i + 16), SUMS_8(d, i + 24)
#define SUMS_96(d) SUMS_32(d, 0), SUMS_32(d, 32), SUMS_32(d, 64)
#define NAMES_96                                                                                   \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "        \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "        \
    "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "        \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "        \
    "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "        \
    "%87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_128                                                                                  \
    NAMES_96                                                                                       \
    ", "                                                                                           \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, "       \
    "%111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, "         \
    "%125, %126, %127"
#define MULTIPLY(types)                                                                            \
    if constexpr (SUMS == 96)                                                                      \
        asm volatile("wgmma.mma_async.sync.aligned.m64n192k16.f32" types " {" NAMES_96             \
                     "}, %96, %97, 1, 1, 1, %98, %99;"                                             \
                     : SUMS_96(sums)                                                               \
                     : "l"(a), "l"(b), "n"(+A_ACROSS), "n"(+B_ACROSS));                            \
    else                                                                                           \
        asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32" types " {" NAMES_128            \
                     "}, %128, %129, 1, 1, 1, %130, %131;"                                         \
                     : SUMS_96(sums), SUMS_32(sums, 96)                                            \
                     : "l"(a), "l"(b), "n"(+A_ACROSS), "n"(+B_ACROSS))

/* Starts sums += a b, for 64 rows and 2 * SUMS columns. An operand's lines run along the sum, or
 * ACROSS it. A thread's sum i is in row sum_row() + i / 2 % 2 * 8, and in column sum_column() +
 * i / 4 * 8 + i % 2. */
template <typename T, bool A_ACROSS, bool B_ACROSS, int SUMS>
DEVICE_FUNCTION void multiply(float (&sums)[SUMS], operand left, operand right)
{
    const uint64_t a = (uint64_t)left.high << 32 | left.low;
    const uint64_t b = (uint64_t)right.high << 32 | right.low;
    if constexpr (std::is_same_v<T, __half>) {
        MULTIPLY(".f16.f16");
    } else {
        MULTIPLY(".bf16.bf16");
    }
}

#define MULTIPLY_SPARSE(types)                                                                     \
    asm volatile("wgmma.mma_async.sp.sync.aligned.m64n192k32.f32" types " {" NAMES_96              \
                 "}, {%96, %97, %98, %99}, %100, %101, 0, 1, 1, 1, 1;"                             \
                 : SUMS_96(sums)                                                                   \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(positions))

/* The same in the same time for twice the depth, if two of every four values along a's rows are
 * zero. `a` holds the others as sums are held, and `positions` has two bits for each. The lines of
 * `right` run across the sum. */
template <typename T>
DEVICE_FUNCTION void multiply_sparse(float (&sums)[96], const unsigned (&a)[4], unsigned positions,
                                     operand right)
{
    const uint64_t b = (uint64_t)right.high << 32 | right.low;
    if constexpr (std::is_same_v<T, __half>)
        MULTIPLY_SPARSE(".f16.f16");
    else
        MULTIPLY_SPARSE(".bf16.bf16");
}

DEVICE_FUNCTION int sum_row(void)
{
    return threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % WARP / 4;
}

DEVICE_FUNCTION int sum_column(void)
{
    return threadIdx.x % 4 * 2;
}

DEVICE_FUNCTION void begin_products(void)
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/* Ends a batch of products, and waits until only that many batches are running. */
template <int RUNNING>
DEVICE_FUNCTION void end_products(void)
{
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned %0;" ::"n"(RUNNING)
                 : "memory");
}

/* The compiler does not know that products run late, and must move no use of a sum past this. */
template <int SUMS>
DEVICE_FUNCTION void pin(float (&sums)[SUMS])
{
    UNROLLED
    for (int i = 0; i < SUMS; i++)
        asm volatile("" : "+f"(sums[i])::"memory");
}

template <int SUMS>
DEVICE_FUNCTION void wait_for_products(float (&sums)[SUMS])
{
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
}

#endif
