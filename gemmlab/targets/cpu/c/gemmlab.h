/* C = alpha * op(A) * op(B) + beta * C, column-major as in BLAS. Written by gemmlab @VERSION@.
 *
 * Every size, stride and transpose gives the right result, by one of three paths:
 *
 * GEMMLAB_OWN_KERNEL   A call listed below runs the kernel that was written for it, on your arrays where they lie.
 *                      Its transposes, sizes and leading dimensions must all match. Any alpha and beta will do.
 * GEMMLAB_ANY_N        A call that differs from a listed one only in n, with transb 'N', runs a kernel that takes n
 *                      at launch, unless the library was exported without those. So does the same matrix times
 *                      a contiguous vector, whether you spell that with n = 1 or, transposed, with m = 1.
 * GEMMLAB_BLOCKS       Any other is copied, block by block, through untuned kernels of fixed sizes. That is
 *                      slower, most of all for small and thin products.
 *
@CALLS@
 *
 * The kernels are for @ISA@ on @TRIPLE@, and a call uses up to @THREADS@.
 * Any thread may call at any time. While one call has the library's threads, others run on their caller's alone.
 *
 * For a row-major C[M][N] = A[M][K] * B[K][N], swap the operands:
 *     gemmlab_sgemm('N', 'N', N, M, K, 1, B, N, A, K, 0, C, N)
 */
#ifndef GEMMLAB_H
#define GEMMLAB_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A product returns GEMMLAB_OK, or one of the negative codes, and then it has not touched C. */
enum {
    GEMMLAB_OK = 0,
    GEMMLAB_BAD_LETTER = -1,
    GEMMLAB_BAD_SIZE = -2,
    GEMMLAB_BAD_STRIDE = -3,
    GEMMLAB_NULL_POINTER = -4,
    GEMMLAB_UNSUPPORTED_CPU = -5,
    GEMMLAB_NO_MEMORY = -6,
    GEMMLAB_BAD_EPILOGUE = -7,
    GEMMLAB_OWN_KERNEL = 1,
    GEMMLAB_BLOCKS = 2,
    GEMMLAB_ANY_N = 3
};

/* A sentence for any of those codes. */
const char *gemmlab_message(int code);

/* op(A) is m x k and op(B) is k x n. A transpose is 'N', or 'T' or 'C', in either case. C must share no element
 * with A or B. If beta is 0, C is not read. If alpha or k is 0, A and B are not read. No alignment is needed. */
int gemmlab_sgemm(char transa, char transb, int64_t m, int64_t n, int64_t k, float alpha, const float *a, int64_t lda,
    const float *b, int64_t ldb, float beta, float *c, int64_t ldc);
int gemmlab_dgemm(char transa, char transb, int64_t m, int64_t n, int64_t k, double alpha, const double *a, int64_t lda,
    const double *b, int64_t ldb, double beta, double *c, int64_t ldc);

/* `batch` products, whose matrices lie a stride of elements apart. A stride of 0 shares A or B among them; no two
 * matrices of C may share an element. A listed batch matches if each stride is the leading dimension times the
 * columns in memory. A listed single product matches each member of any batch. */
int gemmlab_sgemm_batched(char transa, char transb, int64_t m, int64_t n, int64_t k, float alpha,
    const float *a, int64_t lda, int64_t stride_a, const float *b, int64_t ldb, int64_t stride_b,
    float beta, float *c, int64_t ldc, int64_t stride_c, int64_t batch);
int gemmlab_dgemm_batched(char transa, char transb, int64_t m, int64_t n, int64_t k, double alpha,
    const double *a, int64_t lda, int64_t stride_a, const double *b, int64_t ldb, int64_t stride_b,
    double beta, double *c, int64_t ldc, int64_t stride_c, int64_t batch);

/* The path that a call would take: one of the three above, or a negative code. `type` is 's' or 'd'. */
int gemmlab_path(char type, char transa, char transb, int64_t m, int64_t n, int64_t k,
    int64_t lda, int64_t ldb, int64_t ldc);
int gemmlab_path_batched(char type, char transa, char transb, int64_t m, int64_t n, int64_t k,
    int64_t lda, int64_t stride_a, int64_t ldb, int64_t stride_b, int64_t ldc, int64_t stride_c, int64_t batch);

enum { GEMMLAB_NO_ACTIVATION, GEMMLAB_RELU, GEMMLAB_GELU, GEMMLAB_GELU_ERF, GEMMLAB_SILU, GEMMLAB_SWIGLU };

/* C[i][j] = activation(alpha * (op(A) * op(B))[i][j] * scale_a[i] * scale_b[j] + beta * C[i][j] + bias[i]).
 * With GEMMLAB_SWIGLU, C has m / 2 rows and beta is 0: row i is silu(row i) * row (i + m / 2).
 * The arrays have C's type, serve a whole batch, and may each be null. */
struct gemmlab_epilogue {
    int activation;
    const void *bias, *scale_a, *scale_b;
    int scale_a_per_row, scale_b_per_column; /* or else the scale is one number */
};

/* Only a library that has a kernel with an epilogue has these functions, for which it needs the maths library. */
#define GEMMLAB_FUSED @FUSED@
#if GEMMLAB_FUSED
/* As the batched functions, with an epilogue. For one product, batch is 1 and the strides are 0. A PyTorch layer,
 * y[tokens][out] = x[tokens][in] * weight[out][in]^T, is
 *     gemmlab_sgemm_fused('T', 'N', out, tokens, in, 1, weight, in, 0, x, in, 0, 0, y, out, 0, 1, &epilogue)
 * A listed call's epilogue must match too, and with scales beta must be 0. Any other takes a slow second pass. */
int gemmlab_sgemm_fused(char transa, char transb, int64_t m, int64_t n, int64_t k, float alpha,
    const float *a, int64_t lda, int64_t stride_a, const float *b, int64_t ldb, int64_t stride_b,
    float beta, float *c, int64_t ldc, int64_t stride_c, int64_t batch, const struct gemmlab_epilogue *epilogue);
int gemmlab_dgemm_fused(char transa, char transb, int64_t m, int64_t n, int64_t k, double alpha,
    const double *a, int64_t lda, int64_t stride_a, const double *b, int64_t ldb, int64_t stride_b,
    double beta, double *c, int64_t ldc, int64_t stride_c, int64_t batch, const struct gemmlab_epilogue *epilogue);
int gemmlab_path_fused(char type, char transa, char transb, int64_t m, int64_t n, int64_t k,
    int64_t lda, int64_t stride_a, int64_t ldb, int64_t stride_b, int64_t ldc, int64_t stride_c, int64_t batch,
    const struct gemmlab_epilogue *epilogue);
#endif

#ifdef __cplusplus
}
#endif

#endif
