// Each of three workgroups waits for the one after it, and makes its own row from that one's.
#define GLOBAL __attribute__((address_space(1)))

__attribute__((amdgpu_kernel)) void relay(GLOBAL unsigned *rows, GLOBAL unsigned *flags, unsigned divisor) {
  unsigned group = __builtin_amdgcn_workgroup_id_x(), at = 64 * group + __builtin_amdgcn_workitem_id_x();
  if (group < 2) {
    while (!__scoped_atomic_load_n(flags + group + 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)) __builtin_amdgcn_s_sleep(1);
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  }
  unsigned next = rows[at + 64];
  rows[at] = next / divisor + next * 2654435761u;
  __scoped_atomic_store_n(flags + group, 1, __ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE);
}
