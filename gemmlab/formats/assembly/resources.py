"""What a GPU kernel's descriptor and metadata say that it needs."""

import re

from gemmlab.formats.assembly.symbols import Symbols

# Each with the keys that may give it, the best first. Tensile's .vgpr_count omits the accumulators.
_KEYS = {
    "registers": (".amdhsa_next_free_vgpr", ".vgpr_count", ".maxnreg"),
    "scalar_registers": (".amdhsa_next_free_sgpr", ".sgpr_count"),
    "shared_bytes": (".amdhsa_group_segment_fixed_size", ".group_segment_fixed_size"),
    "scratch_bytes": (".amdhsa_private_segment_fixed_size", ".private_segment_fixed_size"),
    "workgroup_size": (".max_flat_workgroup_size", ".reqntid", ".maxntid"),
}
_ACCUMULATORS = ".amdhsa_accum_offset"  # the vector register at which they begin
_SETTING = re.compile(r"[\s-]*(\.\w+):?\s+(.+)")
_SHARED_ARRAY = re.compile(r"\.shared\s.*\.[a-z](\d+)\s+[\w$%]+\[(\d+)\]")  # in PTX


def resources_of(directives: list[tuple[int, str]], symbols: Symbols) -> dict[str, int]:
    """Of the first kernel. Each directive comes with its place."""
    said, shared = dict[str, int](), 0
    wanted = {_ACCUMULATORS, *(key for keys in _KEYS.values() for key in keys)}
    for place, text in directives:
        if array := _SHARED_ARRAY.match(text):
            shared += int(array[1]) // 8 * int(array[2])
        elif (setting := _SETTING.fullmatch(text)) and setting[1] in wanted:
            value = symbols.evaluate(setting[2].replace(",", "*"), place)  # PTX gives a workgroup's three sides
            if value is not None:
                said.setdefault(setting[1], value)
    found = {"shared_bytes": shared} if shared else {}
    for name, keys in _KEYS.items():
        if given := [said[key] for key in keys if key in said]:
            found[name] = given[0]
    if "registers" in found and _ACCUMULATORS in said:
        found["accumulators"] = max(found["registers"] - said[_ACCUMULATORS], 0)
    return found
