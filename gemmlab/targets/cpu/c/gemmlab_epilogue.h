/* Fused calls. One that has no kernel of its own is a bare product, and then a pass in C. Only gemmlab.c includes this. */

#include <math.h>

enum { ACTIVATIONS = GEMMLAB_SWIGLU + 1 };

/* Add an epilogue to a shape, or return 0 if no call can have it. */
static int add_epilogue(struct shape *s, const struct gemmlab_epilogue *e)
{
    if (!e)
        return 1;
    s->bias = e->bias != NULL;
    s->activation = e->activation;
    s->scale_a = !e->scale_a ? 0 : e->scale_a_per_row ? 2 : 1;
    s->scale_b = !e->scale_b ? 0 : e->scale_b_per_column ? 2 : 1;
    s->gated = e->activation == GEMMLAB_SWIGLU;
    return e->activation >= 0 && e->activation < ACTIVATIONS && !(s->gated && s->m % 2);
}

static double element_of(const void *array, int64_t index, int64_t element)
{
    return element == sizeof(float) ? ((const float *)array)[index] : ((const double *)array)[index];
}

static double activate(int activation, double x)
{
    const double root_of_2_over_pi = 0.7978845608028654;
    switch (activation) {
    case GEMMLAB_NO_ACTIVATION: return x;
    case GEMMLAB_RELU: return x < 0 ? 0 : x;
    case GEMMLAB_GELU: return x / (1 + exp(-2 * root_of_2_over_pi * (x + 0.044715 * x * x * x)));
    case GEMMLAB_GELU_ERF: return x * (erfc(-x / sqrt(2)) / 2);
    default: return x / (1 + exp(-x));
    }
}

/* Row i of column j, scaled and with its bias. */
static double shifted(const struct call *call, const void *sums, int64_t i, int64_t j)
{
    const struct gemmlab_epilogue *e = call->epilogue;
    const int64_t size = call->shape.element;
    double x = element_of(sums, i + j * call->shape.m, size);
    if (e->scale_a)
        x *= element_of(e->scale_a, e->scale_a_per_row ? i : 0, size);
    if (e->scale_b)
        x *= element_of(e->scale_b, e->scale_b_per_column ? j : 0, size);
    return e->bias ? x + element_of(e->bias, i, size) : x;
}

static void finish_column(const struct call *call, const void *sums, void *c, int64_t j)
{
    const struct shape *s = &call->shape;
    for (int64_t i = 0, rows = rows_of_c(s); i < rows; i++) {
        const double kept = call->beta != 0 ? call->beta * element_of(c, i, s->element) : 0;
        double y = activate(call->epilogue->activation, shifted(call, sums, i, j) + kept);
        if (s->gated)
            y *= shifted(call, sums, rows + i, j);
        if (s->element == sizeof(float))
            ((float *)c)[i] = (float)y;
        else
            ((double *)c)[i] = y;
    }
}

static int run_unfused(const struct call *call)
{
    const struct shape *s = &call->shape;
    char *sums = malloc(s->m * s->n * s->element);
    int status = sums ? GEMMLAB_OK : GEMMLAB_NO_MEMORY;
    /* Checking a shape has cleared the leading dimension of a matrix with one column. */
    const int64_t lda = s->lda ? s->lda : s->m + s->k, ldb = s->ldb ? s->ldb : s->n + s->k;
    const struct shape bare = {
        .element = s->element, .transa = s->transa, .transb = s->transb, .m = s->m, .n = s->n, .k = s->k,
        .lda = lda, .ldb = ldb, .ldc = s->m, .batch = 1};
    for (int64_t member = 0; member < s->batch && status == GEMMLAB_OK; member++) {
        const char *a = call->a + member * s->stride_a * s->element, *b = call->b + member * s->stride_b * s->element;
        status = multiply((struct call){.shape = bare, .alpha = call->alpha, .a = a, .b = b, .c = sums});
        for (int64_t j = 0; j < s->n && status == GEMMLAB_OK; j++)
            finish_column(call, sums, call->c + (member * s->stride_c + j * s->ldc) * s->element, j);
    }
    free(sums);
    return status;
}

static int multiply_fused(struct call call)
{
    const struct shape *s = &call.shape;
    if (!call.epilogue)
        return multiply(call);
    if (!add_epilogue(&call.shape, call.epilogue) || (s->gated && call.beta != 0))
        return GEMMLAB_BAD_EPILOGUE;
    const int status = check(&call.shape), has_product = s->k > 0 && call.alpha != 0;
    if (status != GEMMLAB_OK || s->m == 0 || s->n == 0 || s->batch == 0)
        return status;
    if (!call.c || (has_product && (!call.a || !call.b)))
        return GEMMLAB_NULL_POINTER;
    /* A kernel scales its sums where they lie, in C, so it would scale beta * C too. */
    const int outcome = has_product && !(s->scale_a && call.beta != 0) ? run_listed(&call) : NO_KERNEL;
    return outcome == NO_KERNEL ? run_unfused(&call) : outcome;
}

int gemmlab_sgemm_fused(char transa, char transb, int64_t m, int64_t n, int64_t k, float alpha,
    const float *a, int64_t lda, int64_t stride_a, const float *b, int64_t ldb, int64_t stride_b,
    float beta, float *c, int64_t ldc, int64_t stride_c, int64_t batch, const struct gemmlab_epilogue *epilogue)
{
    return multiply_fused(CALL(epilogue));
}

int gemmlab_dgemm_fused(char transa, char transb, int64_t m, int64_t n, int64_t k, double alpha,
    const double *a, int64_t lda, int64_t stride_a, const double *b, int64_t ldb, int64_t stride_b,
    double beta, double *c, int64_t ldc, int64_t stride_c, int64_t batch, const struct gemmlab_epilogue *epilogue)
{
    return multiply_fused(CALL(epilogue));
}

int gemmlab_path_fused(char type, char transa, char transb, int64_t m, int64_t n, int64_t k,
    int64_t lda, int64_t stride_a, int64_t ldb, int64_t stride_b, int64_t ldc, int64_t stride_c, int64_t batch,
    const struct gemmlab_epilogue *epilogue)
{
    struct shape shape = SHAPE(element_named(type));
    return add_epilogue(&shape, epilogue) ? path_of(shape) : GEMMLAB_BAD_EPILOGUE;
}
