// A·Bᵀ for 16×128 matrices, A in e4m3 and B in e5m2. Each lane stores 2 to the power of its first sum, plus 1.
typedef float float4 __attribute__((ext_vector_type(4)));
typedef int int8 __attribute__((ext_vector_type(8)));
#define GLOBAL __attribute__((address_space(1)))

__attribute__((amdgpu_kernel)) void narrow(GLOBAL const int8 *a, GLOBAL const int8 *b, GLOBAL float *d) {
  unsigned lane = __builtin_amdgcn_workitem_id_x(), place = lane % 16 * 4 + lane / 16;
  int8 x = a[place], y = b[place];
  float4 sums = {0, 0, 0, 0};
#ifdef __gfx950__
  sums = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(x, y, sums, 0, 1, 0, 0, 0, 0);
#else
  typedef long long4 __attribute__((ext_vector_type(4)));
  for (int i = 0; i < 4; i++) sums = __builtin_amdgcn_mfma_f32_16x16x32_fp8_bf8(((long4)x)[i], ((long4)y)[i], sums, 0, 0, 0);
#endif
  d[lane] = __builtin_amdgcn_exp2f(sums[0]) + 1;
}
