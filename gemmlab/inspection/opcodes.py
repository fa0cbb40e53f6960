"""What each opcode does, in a sentence, and which kind of work it is. The first pattern that matches decides."""

import re
from functools import cache
from typing import NamedTuple


class Opcode(NamedTuple):
    kind: str
    help: str


_TABLE = {
    "multiply": {
        r"fmla": "Fused multiply-add. A last operand such as v2.s[1] is one lane, which multiplies all the others.",
        r"v?fmadd|fma\.|v_(pk_)?(fma|mac)": "Fused multiply-add: one rounding, and two FLOPs in each lane.",
        r"wgmma\.mma_async": "Four warps start a tensor-core product of tiles in shared memory, and do not wait.",
        r"mma\.": "A warp multiplies two fragments on the tensor cores and adds them to its accumulators.",
        r"v_smfmac": "A wave multiplies two blocks on the matrix cores, of which the first is 2:4 sparse.",
        r"v_wmma|wmma\.mma|tcgen05\.mma|[HID]G?MMA": "A product of two blocks on the matrix or tensor cores.",
        r"tdp|[bs]?fmopa|(bf|[su])mmla": "A product of two blocks on the processor's matrix unit.",
        r"v_dot|vp?dp|(bf|[su])dot|dp[24]a": "Multiplies narrow values in pairs, and adds the products to wider sums.",
        r"v?fn?m(add|sub)|fmls|[FHD]FMA": "Fused multiply-add, with either term perhaps negated.",
        r"v_mfma": "A wave multiplies two blocks on the matrix cores. The name gives M×N×K and the types.",
    },
    "synchronise": {
        r"wgmma\.fence": "Orders earlier writes of the accumulators before the wgmmas that follow.",
        r"wgmma\.commit": "Closes a group of wgmmas, so that it can be waited for.",
        r"wgmma\.wait": "Waits until at most this many groups of wgmmas are still running.",
        r"cp\.async.*commit": "Closes a group of asynchronous copies, so that it can be waited for.",
        r"cp\.async.*wait": "Waits until at most this many groups of copies are still in flight.",
        r"mbarrier\.init": "Sets how many arrivals complete a phase of a barrier in shared memory.",
        r"mbarrier\.(arrive|expect)": "Arrives at a barrier. With expect_tx, the phase also waits for that many bytes.",
        r"mbarrier\.(try|test)_wait": "Tests whether a barrier has completed the phase of this parity.",
        r"barrier\.cluster": "Arrives at, or waits for, the barrier of all the workgroups of a cluster.",
        r"bar\.|barrier\.|s_barrier": "A barrier among the threads of a workgroup.",
        r"fence|membar|[msl]fence|dmb": "Orders this thread's memory accesses for other observers.",
        r"buffer_(wb|inv|gl)": "Writes back or invalidates a cache, so that other compute units agree on memory.",
        r"lock |xchg|atom\.|red\.|ldadd|\w+_atomic": "An atomic read-modify-write, as for drawing a ticket.",
        r"ldaxr": "Begins an atomic read-modify-write: a load-acquire that also watches the address.",
        r"stlxr": "Ends it: a store-release that fails, and says so in its first operand, if the address was written.",
        r"isb": "Waits for the pipeline to drain: a short delay in a spin loop, or an exact moment to read the clock.",
        r"ld\.acquire|ldar": "A load that later accesses cannot pass: it sees all that came before the release.",
        r"st\.release|stlr": "A store that earlier accesses cannot pass: it publishes them.",
        r"s_waitcnt": "Waits until at most this many accesses are outstanding: vmcnt to memory, lgkmcnt to LDS.",
        r"pause|yield|nanosleep|s_sleep": "Eases off for a moment inside a spin loop.",
        r"s_nop|nop": "Does nothing, for the cycles that a hazard between two instructions needs.",
        r"s_setprio": "Sets this wave's priority against the others on its SIMD.",
        r"griddepcontrol": "Lets the next kernel start early, or waits for the previous one's results.",
        r"elect": "Chooses one thread of the warp.",
        r"setmaxnreg": "Gives registers back to the workgroup's pool, or takes more from it.",
    },
    "prefetch": {
        r"prefetchw": "Fetches a cache line that is about to be written.",
        r"prefetch\.tensormap": "Fetches a TMA descriptor ahead of its first use.",
        r"prefetch|prfm|cp\.async\.bulk\.prefetch": "Asks for data ahead of its use. It never faults.",
        r"createpolicy": "Makes an L2 eviction policy for later accesses.",
    },
    "move data": {
        r"cp\.async\.bulk": "The TMA unit copies a whole box between global and shared memory, in the background.",
        r"cp\.async": "Copies from global to shared memory in the background, bypassing registers.",
        r"ldmatrix": "A warp loads 8×8 matrices from shared memory, laid out for mma.",
        r"stmatrix": "A warp stores 8×8 matrices from its fragments to shared memory.",
        r"ld\.param|s_load": "Loads a kernel argument, or another value that all threads share.",
        r"ld\.shared|ds_read|ds_load": "Loads from the workgroup's shared memory (LDS).",
        r"st\.async": "Stores to another workgroup's shared memory, and counts the bytes at a barrier there.",
        r"st\.shared|ds_write|ds_store": "Stores to the workgroup's shared memory (LDS).",
        r"ldp": "Loads two registers from neighbouring addresses. An operand after the address is then added to it.",
        r"stp": "Stores two registers to neighbouring addresses. An operand after the address is then added to it.",
        r"ld1": "Loads a list of vectors, or one lane. A register after the address is then added to it.",
        r"st1": "Stores a list of vectors, or one lane. A register after the address is then added to it.",
        r"ldu?r": "Loads as many bytes as the register's name says: s 4, d or x 8, q 16. The rest of it becomes zero.",
        r"stu?r": "Stores as many bytes as the register's name says: s 4, d or x 8, q 16.",
        r"ld\.|(global|flat|scratch)_load|LD[GSC]": "Loads from memory.",
        r"st\.|(global|flat|scratch|s)_store|ST[GS]": "Stores to memory.",
        r"buffer_load": "Loads through a buffer descriptor. Lanes that are out of range read zero.",
        r"buffer_store": "Stores through a buffer descriptor. Lanes that are out of range write nothing.",
        r"vp?broadcast|dup": "Copies one value into every lane of a vector.",
        r"vp?maskmov": "Loads or stores only the lanes that a mask selects, for a ragged edge.",
        r"vmov": "Loads, stores or copies a vector. With {k}, only the lanes in that mask.",
        r"mov([au]p[sd]|s[sd]$|[hl]+p[sd]|dq[au])": "Loads, stores or copies a vector, or its lowest lanes.",
        r"v_accvgpr": "Copies between a vector register and an accumulation register.",
    },
    "vector": {
        r"v?p?(unpck|shuf|perm|blend|extract|insert|align)|zip|trn|v_perm": "Rearranges lanes, as for a transpose.",
        r"movmatrix": "A warp transposes an 8×8 matrix that it holds in registers.",
        r"shfl|ds_b?permute|v_read(first)?lane": "Takes a value from another lane.",
        r"movi": "Fills a vector with a constant, as to zero an accumulator.",
        r"faddp": "Adds neighbouring lanes of two vectors, as to finish dot products.",
        r"vp?xor|pxor|xorp": "Exclusive or. Of a register with itself, it is the cheapest way to zero.",
        r"vh?add|h?add[ps][sd]|add\.f|fadd|v_(pk_)?add_f": "Adds floating-point lanes.",
        r"vmul|mul[ps][sd]|mul\.f|fmul|v_(pk_)?mul_f": "Multiplies floating-point lanes, as for alpha and beta.",
        r"[vf]?cvt[^a]|v_cvt|v_pack": "Converts between types, or packs two narrow values into one register.",
        r"v_rcp|rcp\.": "An approximate reciprocal. With a multiply and a correction, it also divides integers.",
        r"v_exp|ex2": "Two to the power of each lane, as for an activation.",
        r"max\.NaN": "The larger of two floats, as for relu. It is NaN if either is.",
        r"abs\.f": "Clears a float's sign.",
        r"slct": "Chooses between two values by the sign of a third.",
        r"vzeroupper": "Clears the vectors' upper halves, so that the caller's SSE code is not slowed.",
        r"kmov": "Sets a mask register, which chooses the lanes of a ragged edge.",
    },
    "branch": {
        r"jmp|s_branch|b$": "Jumps to a label.",
        r"bra|BRA": "Jumps to a label; after @p, only where that predicate holds.",
        r"tbn?z": "Jumps to a label if one bit is zero (tbz), or is not (tbnz).",
        r"cbn?z": "Jumps to a label if a register is zero (cbz), or is not (cbnz).",
        r"j[a-z]+$|s_cbranch|b\.|b(eq|ne|[lgh][etsi]|c[cs])$": "Jumps if the last comparison came out this way.",
        r"ret|exit|s_endpgm": "Ends the kernel.",
        r"s_setpc": "Jumps to the address in two registers: a long branch, or the return from a subroutine.",
        r"call|blr?$|s_swappc": "Calls a subroutine.",
    },
    "integer": {
        r"([sv]_)?(cmp|te?st|bitcmp)|setp|v?u?comis": "Compares, for a later branch or selection.",
        r"(s_)?cmov|selp|csel|s_cselect|v_cndmask": "Chooses between two values without a branch.",
        r"s_\w+saveexec": "Saves the mask of active lanes, and narrows it.",
        r"mad|madd|v_mad|v_lshl_(add|or)|v_add_lshl|lea": "Scales and adds in one step, as for an address.",
        r"msub": "Multiplies and subtracts, as to find a remainder.",
        r"subs$": "Subtracts integers, and compares the result with zero for a later branch.",
        r"([sv]_)?(add|inc)": "Adds integers.",
        r"([sv]_)?(sub|dec|neg)": "Subtracts integers.",
        r"mul\.hi": "The high word of a product. With a reciprocal and a shift, it divides by a constant.",
        r"([sv]_)?i?mul": "Multiplies integers.",
        r"[ius]?div|rem|c[dq][qo]": "Divides integers. It is slow, so it stays outside the main loop.",
        r"([sv]_)?(min|max)": "The smaller or the larger of two integers.",
        r"([sv]_)?(sh[lr]|sa[lr]|lsh?[lr]|ashr)": "Shifts: multiplies or divides by a power of two.",
        r"([sv]_)?(and|or|xor|not|bf[eim]|bzhi)": "Works on single bits or fields of bits.",
        r"s_getpc": "The address of the next instruction, from which a long branch or a call counts.",
        r"s_sext|cltq|[su]xt[bhw]": "Widens an integer.",
        r"[sv]_abs": "The magnitude of an integer.",
        r"s_ff1|[tl]zcnt|clz": "Counts the zeros at one end of a word, as for the logarithm of a power of two.",
        r"cvta": "Converts an address between a state space and the generic one.",
        r"mapa": "The address of the same place in another workgroup's shared memory.",
        r"push|pop": "Saves or restores a register that belongs to the caller.",
        r"rdtsc|rdpid|s_mem(real)?time|s_getreg|mrs": "Reads the clock, or which processor this is.",
        r"mov[zk]$": "Sets sixteen bits of a constant, and zeroes (movz) or keeps (movk) the others.",
        r"([sv]_)?mov": "Copies a value.",
    },
}
KINDS = (*_TABLE, "other")


@cache
def explain(op: str) -> Opcode:
    """An opcode that the table lacks has the kind "other" and no help."""
    found = (Opcode(kind, text) for kind, ops in _TABLE.items() for start, text in ops.items() if re.match(start, op))
    return next(found, Opcode("other", ""))
