"""sm_80: every warp both copies, with cp.async, and multiplies, with mma.sync."""
