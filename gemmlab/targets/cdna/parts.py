"""The CDNA parts that are modelled, and how many workgroups fit a compute unit."""

from dataclasses import dataclass

from gemmlab.gemm.device import Device
from gemmlab.kernels.forks import round_up

SIMDS = 4
F32_FLOPS = 256  # per compute unit and cycle, on every architecture


@dataclass(frozen=True)
class Part:
    device: Device
    lds_bytes: int
    lds_granule: int
    lds_bytes_per_cycle: int

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def arch(self) -> str:
        return self.device.architecture

    @property
    def units(self) -> int:
        return self.device.compute_units or 1

    @property
    def megahertz(self) -> int:
        return round(1000 * self.device.peak_gflops["f32"] / F32_FLOPS / self.units)

    def groups_per_unit(self, waves: int, vgprs: int, agprs: int, lds_bytes: int, sgprs: int = 0) -> int:
        registers = round_up(round_up(max(vgprs, 1), 4) + agprs, 8)
        by_registers = SIMDS * min(7 if sgprs > 94 else 8, 512 // registers) // waves
        return min(by_registers, self.lds_bytes // round_up(lds_bytes, self.lds_granule)) if lds_bytes else by_registers


_LDS = {"gfx90a": (64 << 10, 512, 128), "gfx942": (64 << 10, 512, 128), "gfx950": (160 << 10, 1280, 256)}
PARTS = {each.name: Part(each, *_LDS[each.architecture]) for each in Device.predefined() if each.architecture in _LDS}
PARTS |= {"gfx90a": PARTS["MI250X"], "gfx942": PARTS["MI300X"], "gfx950": PARTS["MI355X"]}
