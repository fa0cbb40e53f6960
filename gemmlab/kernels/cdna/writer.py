"""The CDNA kernel: the entry and its ABI, the tile body inside the shared persistent loop, and two finishing passes."""

from gemmlab.gemm.epilogue import Epilogue
from gemmlab.kernels.cdna.epilogue import AccumulatorEpilogue
from gemmlab.kernels.cdna.global_write import BATCH, GlobalWrite
from gemmlab.kernels.cdna.main_loop import MainLoop
from gemmlab.kernels.cdna.ops import CONSTANTS, Cdna
from gemmlab.kernels.cdna.passes import SHORT_RANGE, insert_waits, lengthen_branches
from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.kernels.cdna.registers import Registers
from gemmlab.kernels.listing import Listing, Section
from gemmlab.kernels.persistent import PersistentLoop
from gemmlab.kernels.signature import SCALARS, argument_bytes, offsets
from gemmlab.kernels.tile import TileBody, WorkItem

KERNEL = "gemm"
RESERVED_SGPRS = 6  # VCC and the like, which the metadata counts


def write(plan: CdnaPlan, *, traced: bool = False, reach: int = SHORT_RANGE) -> Listing:
    a, b = plan.a, plan.b
    note = (
        f"D = {_formula(plan.epilogue)} for {plan.problem}, column-major.\n"
        f"A tile is {a.extent}×{b.extent}×{plan.depth}: {a.waves}×{b.waves} waves, each with {a.blocks}×{b.blocks} of "
        f"{plan.mfma.opcode}.\n{plan.vgprs} VGPRs, {plan.agprs} AGPRs and {plan.lds_bytes} bytes of LDS leave room for "
        f"{plan.occupancy} workgroup(s) on a compute unit."
    )
    code = Listing(KERNEL, note)
    ops = Cdna(code, plan)
    code.directive(f'.amdgcn_target "amdgcn-amd-amdhsa--{plan.arch.name}"')
    code.directive(".amdhsa_code_object_version 5")
    with code.section("Registers", "Those of the main loop are checked in again for the stores.") as declarations:
        pass
    _enter(ops)
    PersistentLoop(ops, plan.schedule, MfmaTiles(ops), traced=traced).write()
    code("s_endpgm")
    code.directive(f".size {KERNEL}, .-{KERNEL}")
    _declare(ops, declarations)
    _describe(ops)
    insert_waits(code, plan, ops.sgprs.symbols | ops.vgprs.symbols)
    lengthen_branches(code, ops.s, reach)
    return code


def _formula(epilogue: Epilogue) -> str:
    terms = ["alpha·scale_a·op(A)·op(B)·scale_b" if epilogue.scale_a else "alpha·op(A)·op(B)"]
    if not epilogue.gated:
        terms.append("beta·D")
    if epilogue.bias:
        terms.append("bias")
    return f"{epilogue.activation}({' + '.join(terms)})" if epilogue.activation else " + ".join(terms)


class MfmaTiles(TileBody):
    """The sums stay in the accumulators. In the workspace they lie by register, then by thread, 16 bytes each."""

    def __init__(self, ops: Cdna) -> None:
        self.ops, self.code, self.plan = ops, ops.code, ops.plan
        self.accumulators = Registers("a", "", ops.plan.agprs)
        self.fours = [self.accumulators.group(index, 4) for index in range(ops.plan.agprs // 4)]
        self.main_loop = MainLoop(ops, self.accumulators)

    def compute(self, item: WorkItem) -> None:
        for side, tile in (self.plan.a, item.tile_m), (self.plan.b, item.tile_n):
            if side.ragged:
                left = self.ops.variable(f"size_left_{side.name}")
                self.ops.compute(left, tile, "*", side.covered)
                self.ops.compute(left, side.size, "-", left, f"from the tile's corner to the edge of {side.name}")
        self.restart(item)
        self.main_loop.write(item)

    def restart(self, item: WorkItem) -> None:
        with self.code.section("Clear the sums", forks=("MatrixInstruction",)):
            for accumulator in self.accumulators:
                self.code("v_accvgpr_write_b32", accumulator, 0)

    def save(self, item: WorkItem) -> None:
        with self.code.section("Save partial sums"):
            self._open_slot(item.slot)
            for four in self.fours:
                self._access_slot("buffer_store_dwordx4", four)

    def add(self, item: WorkItem, slot: str) -> None:
        own = self.ops.v[1]
        with self.code.section("Add partial sums"), self.ops.vgprs.scope():
            loaded = self.ops.vgprs.check_out("Partials", 4 * BATCH)
            self.ops.invalidate()
            self._open_slot(slot)
            for first in range(0, len(self.fours), BATCH):
                batch = self.fours[first : first + BATCH]
                for index in range(len(batch)):
                    self._access_slot("buffer_load_dwordx4", loaded.group(index, 4))
                for accumulator, partial in zip((one for four in batch for one in four), loaded, strict=False):
                    self.code("v_accvgpr_read_b32", own, accumulator)
                    self.code("v_add_f32", own, own, partial)
                    self.code("v_accvgpr_write_b32", accumulator, own)

    def _open_slot(self, slot: str) -> None:
        size = self.plan.slot_bytes
        self.ops.describe(self.ops.descriptors["WS"], "workspace", size, (slot, size))
        self.code("v_lshlrev_b32", self.ops.v[0], 4, self.ops.serial)

    def _access_slot(self, op: str, four: Registers) -> None:
        offset = self.ops.v[0]
        self.code(op, four, offset, self.ops.descriptors["WS"], "0 offen")
        self.code("v_add_u32", offset, 16 * self.plan.threads, offset)

    def store(self, item: WorkItem) -> None:
        with self.code.section("Global write"), self.ops.vgprs.scope():
            tile = GlobalWrite(self.ops, self.accumulators)
            tile.locate(item)
            if self.plan.epilogue:
                AccumulatorEpilogue(self.ops, tile).write(item)
            tile.write()


def _enter(ops: Cdna) -> None:
    code, starts = ops.code, offsets(ops.plan.problem)
    with code.section("Entry", "s[0:1] points to the arguments, s2 is the workgroup's number, and v0 the thread's."):
        for directive in ".text", f".globl {KERNEL}", ".p2align 8", f".type {KERNEL},@function":
            code.directive(directive)
        code.label(KERNEL)
        for name, pointer in ops.pointers.items():
            code("s_load_dwordx2", pointer, ops.argument_address, starts[name])
        for name in SCALARS:
            code("s_load_dword", ops.variable(name), ops.argument_address, starts[name])
        code("v_lshrrev_b32", ops.v[0], 6, ops.serial)
        code("v_mov_b32", ops.masked, "BufferOOB")
        code("v_readfirstlane_b32", ops.wave, ops.v[0], note="this wave's number in the workgroup")


def _declare(ops: Cdna, declarations: Section) -> None:
    code = ops.code
    with code.reopen(declarations):
        for name, value in CONSTANTS.items():
            code.directive(f".set {name}, {value:#010x}")
        for pool in ops.vgprs, ops.sgprs:
            for symbol, first in sorted(pool.symbols.items(), key=lambda entry: entry[1]):
                count = pool.counts[symbol]
                code.directive(f".set {symbol}, {first}", f"{count} registers" if count > 1 else "")
                code.registers[symbol] = str(Registers(pool.file, "", count, first))
    code.registers["accumulators"] = str(Registers("a", "", ops.plan.agprs))


def _describe(ops: Cdna) -> None:
    plan, sgprs = ops.plan, ops.sgprs.used
    pointer, number = ".size: 8, .value_kind: global_buffer, .address_space: global", ".size: 4, .value_kind: by_value"
    arguments = [
        f".name: {name}, .offset: {at}, {pointer if name in ops.pointers else number}"
        for name, at in offsets(plan.problem).items()
    ]
    descriptor = f"""\
.rodata
.p2align 6
.amdhsa_kernel {KERNEL}
  .amdhsa_group_segment_fixed_size {plan.lds_bytes}
  .amdhsa_kernarg_size {argument_bytes(plan.problem)}
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_system_sgpr_workgroup_id_x 1
  .amdhsa_next_free_sgpr {sgprs}
  .amdhsa_accum_offset {plan.vgprs}
  .amdhsa_next_free_vgpr {plan.vgprs + plan.agprs}
  .amdhsa_float_denorm_mode_32 3
  .amdhsa_float_denorm_mode_16_64 3
.end_amdhsa_kernel
.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.target: amdgcn-amd-amdhsa--{plan.arch.name}
amdhsa.kernels:
  - .name: {KERNEL}
    .symbol: {KERNEL}.kd
    .wavefront_size: 64
    .max_flat_workgroup_size: {plan.threads}
    .kernarg_segment_size: {argument_bytes(plan.problem)}
    .kernarg_segment_align: 8
    .group_segment_fixed_size: {plan.lds_bytes}
    .private_segment_fixed_size: 0
    .sgpr_count: {sgprs + RESERVED_SGPRS}
    .vgpr_count: {plan.vgprs + plan.agprs}
    .agpr_count: {plan.agprs}
    .args:"""
    with ops.code.section("Descriptor", "What the hardware and the runtime need to launch it."):
        for line in (
            *descriptor.splitlines(),
            *(f"      - {{{each}}}" for each in arguments),
            "...",
            ".end_amdgpu_metadata",
        ):
            ops.code.directive(line)
