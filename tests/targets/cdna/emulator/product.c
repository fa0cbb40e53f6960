// D = A·B in blocks of 16×16, with B staged through LDS. Everything is row-major, and B and D have 16 columns.
typedef _Float16 half4 __attribute__((ext_vector_type(4)));
typedef float float4 __attribute__((ext_vector_type(4)));
#define GLOBAL __attribute__((address_space(1)))
static __attribute__((address_space(3), loader_uninitialized)) _Float16 stage[16 * 16];

static inline void synchronise(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

__attribute__((amdgpu_kernel)) void product(GLOBAL const _Float16 *a, GLOBAL const _Float16 *b, GLOBAL float *d, int k) {
  unsigned thread = __builtin_amdgcn_workitem_id_x(), i = thread % 16, quad = thread / 16 % 4;
  unsigned row = 16 * (4 * __builtin_amdgcn_workgroup_id_x() + thread / 64);
  float4 sums = {0, 0, 0, 0};
  for (int at = 0; at < k; at += 16) {
    half4 x = *(GLOBAL const half4 *)(a + (row + i) * k + at + 4 * quad), y;
    stage[thread] = b[16 * at + thread];
    synchronise();
    for (int e = 0; e < 4; e++) y[e] = stage[16 * (4 * quad + e) + i];
    sums = __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, sums, 0, 0, 0);
    synchronise();
  }
  for (int e = 0; e < 4; e++) d[16 * (row + 4 * quad + e) + i] = sums[e];
}
