/* The dispatcher: it checks a call, finds its kernel or else walks it in blocks, and lends it memory and threads. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "gemmlab.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 4096, HUGE_PAGE = 2 << 20 };

static int cpu_is_fit; /* known after set_up_once */

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t pieces(int64_t total, int64_t size) { return (total + size - 1) / size; }

#include "gemmlab_kernels.h"
#include "gemmlab_threads.h"

struct call {
    struct shape shape;
    double alpha, beta;
    const char *a, *b;
    char *c;
    const struct gemmlab_epilogue *epilogue; /* or null */
};

static int64_t rows_of_c(const struct shape *s) { return s->gated ? s->m / 2 : s->m; }

/* ---- Memory. Each calling thread keeps an arena until it ends, so no two calls share flags or buffers. */

struct arena {
    int64_t bytes;
    _Alignas(FLAG_BYTES) char flags[MOST_FLAGS * FLAG_BYTES]; /* zero at first, and every launch leaves them so */
    _Alignas(PAGE) char memory[];
};

static struct arena *borrow(int64_t bytes)
{
    struct arena *arena = thread_memory();
    if (arena && arena->bytes >= bytes)
        return arena;
    /* Within a huge page, addresses are contiguous in the L2 cache too, so a packed block never evicts itself. */
    const int64_t unit = bytes > HUGE_PAGE / 8 ? HUGE_PAGE : PAGE, header = sizeof *arena;
    const int64_t whole = pieces(header + bytes, unit) * unit;
    if (!(arena = replace_thread_memory(whole, unit)))
        return NULL;
    memset(arena, 0, header);
    arena->bytes = whole - header;
    return arena;
}

/* ---- Launching */

/* Kernels compare the factors' bits with those of 1 and 0, so -0 is made 0. */
static int64_t bits_of(double factor, int64_t element)
{
    const union { float value; int32_t bits; } narrow = {(float)factor};
    const union { double value; int64_t bits; } wide = {factor};
    return factor == 0 ? 0 : element == sizeof(float) ? narrow.bits : wide.bits;
}

/* `memory` holds the scratch of `threads` threads, and then the workspace. */
static struct launch launch_of(const struct kernel *kernel, struct arena *arena, char *memory, int64_t threads)
{
    return (struct launch){
        .scratch = (intptr_t)memory,
        .workspace = (intptr_t)(memory + threads * kernel->scratch_bytes),
        .flags = (intptr_t)arena->flags,
        .dynamic = kernel->dynamic,
        .kernel = (intptr_t)kernel->entry,
        .workers = kernel->workers,
        .homes = kernel->homes,
        .sched_yield = (intptr_t)YIELD_CORE,
    };
}

static int64_t bytes_needed(const struct kernel *kernel)
{
    return THREADS * kernel->scratch_bytes + kernel->workspace_bytes;
}

/* A kernel for one product is launched for each member of a batch in turn. */
static int run_own_kernel(const struct kernel *kernel, const struct call *call)
{
    const struct shape *s = &call->shape;
    struct arena *arena = borrow(bytes_needed(kernel));
    if (!arena)
        return GEMMLAB_NO_MEMORY;
    struct launch launch = launch_of(kernel, arena, arena->memory, THREADS);
    launch.alpha = bits_of(call->alpha, s->element);
    launch.beta = bits_of(call->beta, s->element);
    launch.n = s->n;
    if (kernel->tile_n)
        launch.workers = kernel->workers / pieces(kernel->shape.n, kernel->tile_n) * pieces(s->n, kernel->tile_n);
    launch.pool = pool_for(THREADS, launch.workers);
    if (call->epilogue) {
        launch.bias = (intptr_t)call->epilogue->bias;
        launch.scale_a = (intptr_t)call->epilogue->scale_a;
        launch.scale_b = (intptr_t)call->epilogue->scale_b;
    }
    for (int64_t member = 0; member < s->batch; member += kernel->shape.batch) {
        launch.a = (intptr_t)(call->a + member * s->stride_a * s->element);
        launch.b = (intptr_t)(call->b + member * s->stride_b * s->element);
        launch.d = (intptr_t)(call->c + member * s->stride_c * s->element);
        gemmlab_pool_run(&launch);
    }
    return GEMMLAB_OK;
}

/* ---- Any other call, in blocks. A worker takes one tile of C, and sums it over padded copies of A and B. */

enum { TRANSPOSE_STRIP = 16, FLOPS_WORTH_SHARING = 1 << 21 };

/* The two loops that depend on the type of the elements. */
#define TYPED_LOOPS(type)                                                                                          \
    static void transpose_##type(type *to, int64_t height, const type *from, int64_t ld, int64_t m, int64_t n)     \
    {                                                                                                              \
        for (int64_t first = 0; first < m; first += TRANSPOSE_STRIP)                                               \
            for (int64_t j = 0, last = least(first + TRANSPOSE_STRIP, m); j < n; j++)                              \
                for (int64_t i = first; i < last; i++)                                                             \
                    to[i + j * height] = from[j + i * ld];                                                         \
    }                                                                                                              \
    static void update_##type(type *restrict c, const type *restrict sums, int64_t m, type alpha, type beta)       \
    {                                                                                                              \
        for (int64_t i = 0; i < m; i++)                                                                            \
            c[i] = (sums ? alpha * sums[i] : 0) + (beta != 0 ? beta * c[i] : 0);                                   \
    }
TYPED_LOOPS(float)
TYPED_LOOPS(double)

/* A column of C = alpha * sums + beta * C. Without sums, it is only scaled. */
static void update(const struct call *call, void *c, const void *sums, int64_t m)
{
    if (call->shape.element == sizeof(float))
        update_float(c, sums, m, (float)call->alpha, (float)call->beta);
    else
        update_double(c, sums, m, call->alpha, call->beta);
}

struct operand { /* op(A) or op(B) */
    const char *data;
    int64_t element, transposed, ld, rows, columns;
};

/* Copy the block that begins at (row, column). Past the operand's edges it is zero, which adds nothing to a sum. */
static void copy_block(void *to, int64_t height, int64_t width, struct operand from, int64_t row, int64_t column)
{
    const int64_t m = least(height, from.rows - row), n = least(width, from.columns - column), size = from.element;
    const void *corner = from.data + (from.transposed ? column + row * from.ld : row + column * from.ld) * size;
    if (m < height || n < width)
        memset(to, 0, height * width * size);
    if (!from.transposed)
        for (int64_t j = 0; j < n; j++)
            memcpy((char *)to + j * height * size, (const char *)corner + j * from.ld * size, m * size);
    else if (size == sizeof(float))
        transpose_float(to, height, corner, from.ld, m, n);
    else
        transpose_double(to, height, corner, from.ld, m, n);
}

struct block_job {
    struct launch tiles; /* first, so that run_tile finds the job at the launch's address */
    const struct call *call;
    const struct kernel *kernel;
    struct arena *arena;
    int64_t thread_bytes, tiles_m, tiles_n;
};

static void run_tile(struct launch *tiles, int64_t tile, int64_t thread)
{
    const struct block_job *job = (const struct block_job *)tiles;
    const struct call *call = job->call;
    const struct shape *s = &call->shape, *block = &job->kernel->shape;
    const int64_t size = s->element, member = tile / job->tiles_m / job->tiles_n;
    const int64_t row = tile % job->tiles_m * block->m, column = tile / job->tiles_m % job->tiles_n * block->n;
    const struct operand a = {call->a + member * s->stride_a * size, size, s->transa, s->lda, s->m, s->k};
    const struct operand b = {call->b + member * s->stride_b * size, size, s->transb, s->ldb, s->k, s->n};

    char *a_copy = job->arena->memory + thread * job->thread_bytes;
    char *b_copy = a_copy + block->m * block->k * size, *sums = b_copy + block->k * block->n * size;
    struct launch launch = launch_of(job->kernel, job->arena, sums + block->m * block->n * size, 1);
    launch.a = (intptr_t)a_copy;
    launch.b = (intptr_t)b_copy;
    launch.d = (intptr_t)sums;
    launch.alpha = bits_of(1, size);
    for (int64_t depth = 0; depth < s->k; depth += block->k) {
        copy_block(a_copy, block->m, block->k, a, row, depth);
        copy_block(b_copy, block->k, block->n, b, depth, column);
        launch.beta = bits_of(depth > 0, size);
        job->kernel->entry(&launch, 0, 0);
    }

    char *corner = call->c + (member * s->stride_c + row + column * s->ldc) * size;
    for (int64_t j = 0; j < least(block->n, s->n - column); j++)
        update(call, corner + j * s->ldc * size, sums + j * block->m * size, least(block->m, s->m - row));
}

static int64_t threads_for(const struct shape *s)
{
    return 2.0 * s->m * s->n * s->k * s->batch < FLOPS_WORTH_SHARING ? 1 : THREADS;
}

/* Large blocks copy less; small ones pad less, and share out better. The costs are rough, in multiply-adds. */
static const struct kernel *cheapest_blocks(const struct shape *s)
{
    const double copy = 12, copy_a = s->transa ? 3 * copy : copy, copy_b = s->transb ? 3 * copy : copy, launch = 4000;
    const struct kernel *best = NULL;
    double lowest = 0;
    for (const struct kernel *kernel = block_kernels; kernel->entry; kernel++) {
        const struct shape *block = &kernel->shape;
        const int64_t turns = pieces(pieces(s->m, block->m) * pieces(s->n, block->n) * s->batch, threads_for(s));
        const double step = (block->m * block->n + block->m * copy_a + block->n * copy_b) * block->k + launch;
        const double cost = turns * (pieces(s->k, block->k) * step + copy * block->m * block->n);
        if (block->element == s->element && (!best || cost < lowest))
            best = kernel, lowest = cost;
    }
    return best;
}

static int run_blocks(const struct call *call)
{
    const struct shape *s = &call->shape;
    const struct kernel *kernel = cheapest_blocks(s);
    const struct shape *block = &kernel->shape;
    const int64_t copies = (block->m * block->k + block->k * block->n + block->m * block->n) * s->element;
    const int64_t thread_bytes = pieces(copies + kernel->scratch_bytes, PAGE) * PAGE, threads = threads_for(s);
    struct arena *arena = borrow(threads * thread_bytes);
    if (!arena)
        return GEMMLAB_NO_MEMORY;
    const int64_t tiles_m = pieces(s->m, block->m), tiles_n = pieces(s->n, block->n);
    const int64_t workers = tiles_m * tiles_n * s->batch;
    const struct launch tiles = {.kernel = (intptr_t)run_tile, .workers = workers, .pool = pool_for(threads, workers)};
    struct block_job job = {tiles, call, kernel, arena, thread_bytes, tiles_m, tiles_n};
    gemmlab_pool_run(&job.tiles);
    return GEMMLAB_OK;
}

/* ---- Checking a call, and choosing its path */

static int64_t is_transposed(char letter)
{
    return letter && strchr("TtCc", letter) ? 1 : letter == 'N' || letter == 'n' ? 0 : -1;
}

/* Whether a batch of matrices can lie in memory so. Then the strides that no address depends on are made 0. */
static int settle_strides(const struct shape *s, int64_t rows, int64_t columns, int64_t *ld, int64_t *stride)
{
    if (*ld < rows || *ld < 1 || *stride < 0)
        return 0;
    *ld *= columns > 1;
    *stride *= s->batch > 1;
    return ((double)*ld * columns + (double)*stride * s->batch) * s->element < 0x1p62;
}

static int check(struct shape *s)
{
    set_up_once();
    if (s->transa < 0 || s->transb < 0)
        return GEMMLAB_BAD_LETTER;
    if ((s->m | s->n | s->k | s->batch) & ~(int64_t)INT32_MAX || (double)s->m * s->n * s->batch >= 0x1p59)
        return GEMMLAB_BAD_SIZE;
    if (!settle_strides(s, s->transa ? s->k : s->m, s->transa ? s->m : s->k, &s->lda, &s->stride_a) ||
        !settle_strides(s, s->transb ? s->n : s->k, s->transb ? s->k : s->n, &s->ldb, &s->stride_b) ||
        !settle_strides(s, rows_of_c(s), s->n, &s->ldc, &s->stride_c) ||
        (s->batch > 1 && s->n > 0 && s->stride_c < rows_of_c(s)))
        return GEMMLAB_BAD_STRIDE;
    return cpu_is_fit ? GEMMLAB_OK : GEMMLAB_UNSUPPORTED_CPU;
}

static const struct kernel *written_for(const struct shape *s)
{
    for (const struct kernel *kernel = own_kernels; kernel->entry; kernel++)
        if (kernel->shape.m == s->m && kernel->shape.n == s->n && memcmp(&kernel->shape, s, sizeof *s) == 0)
            return kernel;
    return NULL;
}

/* The kernel for the whole batch, or else for one member of it. */
static const struct kernel *own_kernel(struct shape s)
{
    const struct kernel *whole = written_for(&s);
    if (whole || s.batch <= 1)
        return whole;
    s.batch = 1;
    s.stride_a = s.stride_b = s.stride_c = 0;
    return written_for(&s);
}

/* The first kernel for this call with any n whose limit is at least its n, or else the one with the highest limit. */
static const struct kernel *any_n_kernel(struct shape s)
{
    const int64_t n = s.n;
    const struct kernel *found = NULL;
    s.batch = 1;
    s.stride_a = s.stride_b = s.stride_c = 0;
    for (const struct kernel *kernel = any_n_kernels; kernel->entry && !(found && found->shape.n >= n); kernel++) {
        const struct shape *own = &kernel->shape;
        struct shape wanted = s;
        wanted.n = own->n;
        if (n == 1) /* a single column has no use for a leading dimension */
            wanted.ldb = own->ldb, wanted.ldc = own->ldc;
        if (own->m == s.m && memcmp(own, &wanted, sizeof wanted) == 0)
            found = kernel;
    }
    return found;
}

/* As many columns at a time as a kernel takes. The arena is borrowed first, so that C is whole if that fails. */
static int run_any_n(const struct kernel *widest, const struct call *call)
{
    const struct shape *s = &call->shape;
    struct call part = *call;
    struct gemmlab_epilogue epilogue;
    if (call->epilogue)
        epilogue = *call->epilogue, part.epilogue = &epilogue;
    part.shape.n = (s->n - 1) % widest->shape.n + 1;
    const struct kernel *last = any_n_kernel(part.shape);
    if (!borrow(bytes_needed(widest)) || !borrow(bytes_needed(last)))
        return GEMMLAB_NO_MEMORY;
    for (int64_t first = 0; first < s->n; first += part.shape.n) {
        part.shape.n = least(s->n - first, widest->shape.n);
        part.b = call->b + first * s->ldb * s->element;
        part.c = call->c + first * s->ldc * s->element;
        if (call->epilogue && epilogue.scale_b && epilogue.scale_b_per_column)
            epilogue.scale_b = (const char *)call->epilogue->scale_b + first * s->element;
        run_own_kernel(first + part.shape.n < s->n ? widest : last, &part);
    }
    return GEMMLAB_OK;
}

/* A product with a vector has several spellings. This gives the one that a layer's kernels are written for: C is a
 * column and B is 'N'. Returns whether the call has changed. */
static int respell(struct call *call)
{
    const struct call given = *call;
    const struct shape *old = &given.shape;
    struct shape *s = &call->shape;
    if (old->n == 1) {
        if (!old->transb || old->ldb > 1)
            return 0;
    } else { /* C is a row, so take the transposed product */
        if (old->m > 1 || old->lda > 1 || old->ldc > 1 || old->bias || old->scale_a || old->scale_b)
            return 0;
        call->a = given.b, s->lda = old->ldb, s->stride_a = old->stride_b;
        call->b = given.a, s->stride_b = old->stride_a;
        s->transa = !old->transb, s->m = old->n, s->n = 1, s->ldc = 0;
    }
    s->transb = s->ldb = 0;
    return 1;
}

enum { NO_KERNEL = 1 };

/* Returns a status, or NO_KERNEL if none was written for the call, with its n or with any. */
static int run_listed(const struct call *call)
{
    const struct kernel *kernel = own_kernel(call->shape);
    if (kernel)
        return run_own_kernel(kernel, call);
    if ((kernel = any_n_kernel(call->shape)))
        return run_any_n(kernel, call);
    struct call other = *call;
    return respell(&other) ? run_listed(&other) : NO_KERNEL;
}

static int multiply(struct call call)
{
    const struct shape *s = &call.shape;
    const int status = check(&call.shape), has_product = s->k > 0 && call.alpha != 0;
    if (status != GEMMLAB_OK || s->m == 0 || s->n == 0 || s->batch == 0)
        return status;
    if (!call.c || (has_product && (!call.a || !call.b)))
        return GEMMLAB_NULL_POINTER;
    if (has_product) {
        const int outcome = run_listed(&call);
        return outcome == NO_KERNEL ? run_blocks(&call) : outcome;
    }
    for (int64_t member = 0; member < s->batch && call.beta != 1; member++)
        for (int64_t j = 0; j < s->n; j++)
            update(&call, call.c + (member * s->stride_c + j * s->ldc) * s->element, NULL, s->m);
    return GEMMLAB_OK;
}

/* ---- The interface */

/* The shape, and the call, of the arguments in scope. */
#define SHAPE(element)                                                                                                \
    {element, is_transposed(transa), is_transposed(transb), m, n, k, lda, ldb, ldc, batch, stride_a, stride_b, stride_c, \
        0, 0, 0, 0, 0}
#define CALL(epilogue) \
    (struct call){SHAPE(sizeof *c), alpha, beta, (const char *)a, (const char *)b, (char *)c, epilogue}

/* The bytes of an element, or 0. */
static int64_t element_named(char type)
{
    return type == 'S' || type == 's' ? sizeof(float) : type == 'D' || type == 'd' ? sizeof(double) : 0;
}

static int listed_path(struct call call)
{
    if (own_kernel(call.shape))
        return GEMMLAB_OWN_KERNEL;
    return any_n_kernel(call.shape) ? GEMMLAB_ANY_N : respell(&call) ? listed_path(call) : GEMMLAB_BLOCKS;
}

static int path_of(struct shape shape)
{
    const int status = shape.element ? check(&shape) : GEMMLAB_BAD_LETTER;
    return status == GEMMLAB_OK ? listed_path((struct call){.shape = shape}) : status;
}

int gemmlab_sgemm_batched(char transa, char transb, int64_t m, int64_t n, int64_t k, float alpha,
    const float *a, int64_t lda, int64_t stride_a, const float *b, int64_t ldb, int64_t stride_b,
    float beta, float *c, int64_t ldc, int64_t stride_c, int64_t batch)
{
    return multiply(CALL(NULL));
}

int gemmlab_dgemm_batched(char transa, char transb, int64_t m, int64_t n, int64_t k, double alpha,
    const double *a, int64_t lda, int64_t stride_a, const double *b, int64_t ldb, int64_t stride_b,
    double beta, double *c, int64_t ldc, int64_t stride_c, int64_t batch)
{
    return multiply(CALL(NULL));
}

int gemmlab_sgemm(char transa, char transb, int64_t m, int64_t n, int64_t k, float alpha, const float *a, int64_t lda,
    const float *b, int64_t ldb, float beta, float *c, int64_t ldc)
{
    return gemmlab_sgemm_batched(transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
}

int gemmlab_dgemm(char transa, char transb, int64_t m, int64_t n, int64_t k, double alpha, const double *a, int64_t lda,
    const double *b, int64_t ldb, double beta, double *c, int64_t ldc)
{
    return gemmlab_dgemm_batched(transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
}

int gemmlab_path_batched(char type, char transa, char transb, int64_t m, int64_t n, int64_t k,
    int64_t lda, int64_t stride_a, int64_t ldb, int64_t stride_b, int64_t ldc, int64_t stride_c, int64_t batch)
{
    return path_of((struct shape)SHAPE(element_named(type)));
}

int gemmlab_path(char type, char transa, char transb, int64_t m, int64_t n, int64_t k,
    int64_t lda, int64_t ldb, int64_t ldc)
{
    return gemmlab_path_batched(type, transa, transb, m, n, k, lda, 0, ldb, 0, ldc, 0, 1);
}

#if GEMMLAB_FUSED
#include "gemmlab_epilogue.h"
#endif

const char *gemmlab_message(int code)
{
    switch (code) {
    case GEMMLAB_OK: return "done";
    case GEMMLAB_BAD_LETTER: return "a transpose is not N, T or C, or a type is not s or d";
    case GEMMLAB_BAD_SIZE: return "a size or the batch is negative, or too large";
    case GEMMLAB_BAD_STRIDE: return "a leading dimension is less than its matrix's rows, or a stride is out of range";
    case GEMMLAB_NULL_POINTER: return "a matrix is a null pointer";
    case GEMMLAB_UNSUPPORTED_CPU: return "this CPU cannot run @ISA@; export the library for another target";
    case GEMMLAB_NO_MEMORY: return "there is no memory for the packing buffers";
    case GEMMLAB_BAD_EPILOGUE: return "the activation is unknown, or it is swiglu and m is odd or beta is not 0";
    case GEMMLAB_OWN_KERNEL: return "a kernel written for this call";
    case GEMMLAB_ANY_N: return "a kernel written for this call with any n";
    case GEMMLAB_BLOCKS: return "untuned kernels, block by block";
    default: return "not a code of this library";
    }
}
