/* The kernels, and what a launch of each must provide. Only gemmlab.c includes this. */

enum { THREADS = @THREAD_COUNT@, FLAG_BYTES = @FLAG_BYTES@, MOST_FLAGS = @MOST_FLAGS@ };

/* What every kernel, and the pool, takes as its first argument: 64-bit words. alpha and beta are the bits of the factors. */
struct launch {
@LAUNCH_FIELDS@
};

typedef void entry_point(struct launch *launch, int64_t worker, int64_t thread);

/* A call without its data. Strides are in elements, and those that no address depends on are 0. */
struct shape {
    int64_t element; /* bytes */
    int64_t transa, transb, m, n, k, lda, ldb, ldc, batch, stride_a, stride_b, stride_c;
    int64_t bias, activation, gated, scale_a, scale_b; /* a scale is 0 if absent, 1 if single, and 2 if a vector */
};

struct kernel {
    entry_point *entry;
    struct shape shape;
    int64_t workers, homes, dynamic;
    int64_t scratch_bytes;   /* for each thread's packed panels */
    int64_t workspace_bytes; /* for partial tiles */
    int64_t tile_n;          /* where the workers follow from n, the columns of a tile; otherwise 0 */
};

#if defined(__x86_64__)
#include <cpuid.h>

/* The CPU must have the instructions, and the operating system must save their registers. */
static int cpu_has_instructions(void)
{
    const unsigned basic = bit_OSXSAVE | bit_AVX | bit_FMA, extended = @EXTENDED@, saved = @SAVED@;
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & basic) != basic)
        return 0;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    if ((eax & saved) != saved)
        return 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & extended) == extended;
}
#else
/* Every 64-bit Arm processor has NEON. */
static int cpu_has_instructions(void) { return 1; }
#endif

#ifdef _WIN32
#define HIDDEN /* a DLL exports only what gemmlab.def lists */
#else
#define HIDDEN __attribute__((visibility("hidden")))
#endif

enum { POOL_FLAGS = @POOL_FLAGS@, BUSY = @BUSY@ }; /* whoever raises the flag BUSY from 0 owns the pool */

HIDDEN void gemmlab_pool_serve(struct launch *pool, int64_t thread); /* never returns */
HIDDEN void gemmlab_pool_run(struct launch *launch);                 /* on launch->pool if that is free, or else alone */

#define KERNEL HIDDEN entry_point
@DECLARATIONS@

/* Each table ends with an empty entry. */
static const struct kernel own_kernels[] = {
@OWN_KERNELS@
    {0},
};

/* These take n at launch, up to their shape's. Each layer's are in the order of that limit. */
static const struct kernel any_n_kernels[] = {
@ANY_N_KERNELS@
    {0},
};

/* For every other call. Each has one worker and no transposes, and its matrices are packed. */
static const struct kernel block_kernels[] = {
@BLOCK_KERNELS@
    {0},
};
