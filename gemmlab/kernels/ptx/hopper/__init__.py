"""sm_90a: a producer feeds tensor-map copies through a ring of stages to warpgroups that issue wgmma."""
