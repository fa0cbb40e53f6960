/* Calls an exported library, whose prefix is my_blas, from several threads, and checks it against double sums.
 * Each line of standard input is a call: type transa transb m n k pad_a pad_b pad_c batch gap path. */

#include "my_blas.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CALLERS = 4, MOST_CALLS = 200 };

static struct call {
    char type, transa, transb;
    long m, n, k, pad_a, pad_b, pad_c, batch, gap; /* a gap of -1 shares one A among the batch */
    int path;
} calls[MOST_CALLS];
static int count;
static _Atomic int checked;

struct matrix {
    char type, *data, *pages;
    long rows, columns, ld, stride, elements, bytes;
};

static double get(const struct matrix *x, long at)
{
    return x->type == 's' ? ((float *)x->data)[at] : ((double *)x->data)[at];
}

static void set(const struct matrix *x, long at, double value)
{
    if (x->type == 's')
        ((float *)x->data)[at] = (float)value;
    else
        ((double *)x->data)[at] = value;
}

/* It ends where an unmapped page begins. All is NaN, but for its own elements if there is a seed. */
static struct matrix matrix(const struct call *call, long rows, long columns, long pad, long gap, unsigned *seed)
{
    const long page = sysconf(_SC_PAGESIZE), size = call->type == 's' ? 4 : 8, ld = (rows ? rows : 1) + pad;
    struct matrix x = {call->type, NULL, NULL, rows, columns, ld, gap < 0 ? 0 : ld * columns + gap, 0, 0};
    x.elements = rows && columns ? (call->batch - 1) * x.stride + (columns - 1) * ld + rows : 0;
    x.bytes = (x.elements * size / page + 2) * page;
    x.pages = mmap(NULL, x.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    mprotect(x.pages + x.bytes - page, page, PROT_NONE);
    x.data = memset(x.pages + x.bytes - page - x.elements * size, 0xff, x.elements * size);
    for (long member = 0; seed && member < call->batch; member++)
        for (long j = 0; j < columns; j++)
            for (long i = 0; i < rows; i++)
                set(&x, member * x.stride + i + j * ld, (int)((*seed = *seed * 1664525 + 1013904223) >> 8) / 0x1p23 - 1);
    return x;
}

static void fail(const struct call *call, const char *what, double got, double wanted)
{
    printf("call %d: %s is %g, not %g\n", (int)(call - calls), what, got, wanted);
    exit(1);
}

static int multiply(const struct call *p, double alpha, struct matrix a, struct matrix b, double beta, struct matrix c)
{
    void *x = a.data, *y = b.data, *z = c.data;
    if (p->batch == 1 && p->type == 's')
        return my_blas_sgemm(p->transa, p->transb, p->m, p->n, p->k, alpha, x, a.ld, y, b.ld, beta, z, c.ld);
    if (p->batch == 1)
        return my_blas_dgemm(p->transa, p->transb, p->m, p->n, p->k, alpha, x, a.ld, y, b.ld, beta, z, c.ld);
    if (p->type == 's')
        return my_blas_sgemm_batched(p->transa, p->transb, p->m, p->n, p->k, alpha, x, a.ld, a.stride,
            y, b.ld, b.stride, beta, z, c.ld, c.stride, p->batch);
    return my_blas_dgemm_batched(p->transa, p->transb, p->m, p->n, p->k, alpha, x, a.ld, a.stride,
        y, b.ld, b.stride, beta, z, c.ld, c.stride, p->batch);
}

static void check(const struct call *p, double alpha, double beta, unsigned seed)
{
    const int ta = !strchr("Nn", p->transa), tb = !strchr("Nn", p->transb);
    const long gap = p->gap < 0 ? 0 : p->gap;
    unsigned same = seed;
    struct matrix c = matrix(p, p->m, p->n, p->pad_c, gap, beta ? &seed : NULL);
    struct matrix before = matrix(p, p->m, p->n, p->pad_c, gap, &same);
    struct matrix a = matrix(p, ta ? p->k : p->m, ta ? p->m : p->k, p->pad_a, p->gap, alpha ? &seed : NULL);
    struct matrix b = matrix(p, tb ? p->n : p->k, tb ? p->k : p->n, p->pad_b, gap, alpha ? &seed : NULL);

    const int path = my_blas_path_batched(p->type, p->transa, p->transb, p->m, p->n, p->k,
        a.ld, a.stride, b.ld, b.stride, c.ld, c.stride, p->batch);
    if (path != p->path)
        fail(p, "the path", path, p->path);
    const int status = multiply(p, alpha, a, b, beta, c);
    if (status != MY_BLAS_OK)
        fail(p, my_blas_message(status), status, MY_BLAS_OK);

    for (long at = 0; at < c.elements; at++) {
        const long member = at / c.stride, i = at % c.stride % c.ld, j = at % c.stride / c.ld;
        const double got = get(&c, at);
        if (i >= p->m || j >= p->n) {
            if (got == got)
                fail(p, "the padding of C", got, get(&before, at));
            continue;
        }
        double sum = 0;
        for (long l = 0; alpha && l < p->k; l++)
            sum += get(&a, member * a.stride + (ta ? l + i * a.ld : i + l * a.ld)) *
                   get(&b, member * b.stride + (tb ? j + l * b.ld : l + j * b.ld));
        const double wanted = alpha * sum + beta * get(&before, at), slack = (p->type == 's' ? 4e-7 : 1e-15) * (p->k + 4);
        if (!(got >= wanted - slack && got <= wanted + slack))
            fail(p, "an element", got, wanted);
    }
    munmap(a.pages, a.bytes), munmap(b.pages, b.bytes), munmap(c.pages, c.bytes), munmap(before.pages, before.bytes);
    checked++;
}

/* Every caller makes every call, each starting at another, with factors of its own. */
static void *caller(void *number)
{
    static const double factors[CALLERS][2] = {{1, 0}, {1.5, -0.5}, {-1, -0.0}, {1, 1}};
    const long me = (long)number;
    for (int turn = 0; turn < count; turn++) {
        const int index = (turn + me * count / CALLERS) % count;
        check(&calls[index], factors[me][0], factors[me][1], index * CALLERS + me);
    }
    return NULL;
}

int main(void)
{
    for (struct call *p = calls; count < MOST_CALLS; p++, count++)
        if (scanf(" %c %c %c %ld %ld %ld %ld %ld %ld %ld %ld %d", &p->type, &p->transa, &p->transb, &p->m, &p->n, &p->k,
                &p->pad_a, &p->pad_b, &p->pad_c, &p->batch, &p->gap, &p->path) != 12)
            break;
    for (int index = 0; index < count; index++) { /* alone, so that it has the library's threads */
        check(&calls[index], 0.5, 0, index);
        check(&calls[index], 0, index % 2 * 2, index);
    }
    pthread_t threads[CALLERS];
    for (long number = 0; number < CALLERS; number++)
        pthread_create(&threads[number], NULL, caller, (void *)number);
    for (int number = 0; number < CALLERS; number++)
        pthread_join(threads[number], NULL);
    printf("%d right\n", checked);
    return 0;
}
