"""What Tensile's most used fork parameters do, for the editor to show."""

from gemmlab.search.space import SearchSpace

# A name with A or B at its end has the meaning of the name without it.
_MEANINGS = {
    "MatrixInstruction": "m, n, k, blocks, blocks along M; instructions a wave along M and N; waves along M and N.",
    "DepthU": "How much of K one pass of the main loop takes.",
    "WorkGroup": "Threads along M and N, and the parts into which a workgroup splits K.",
    "ThreadTile": "The results that a thread holds, where there is no matrix instruction.",
    "WavefrontSize": "Threads in a wave.",
    "PrefetchGlobalRead": "Passes of the loop by which loads from memory run ahead.",
    "PrefetchLocalRead": "Steps of the loop by which reads from LDS run ahead.",
    "ClusterLocalRead": "Gives each step its own registers, so that reads from LDS can start early.",
    "1LDSBuffer": "Keeps one LDS buffer in place of two. -1 does so only if two do not fit.",
    "ScheduleIterAlg": "How loads, stores and arithmetic are interleaved. 0 leaves them apart.",
    "GlobalSplitU": "Workgroups that share one tile's K.",
    "GlobalSplitUAlgorithm": "How their parts are added: by atomics, by a second kernel, or in the same kernel.",
    "StreamK": "The schedule of persistent workgroups. 0 launches one workgroup for each tile.",
    "StreamKAtomic": "Adds partial tiles with atomics, in place of a fix-up through the workspace.",
    "WorkGroupMapping": "Visits tiles in bands this wide, so that neighbours share what L2 holds.",
    "WorkGroupMappingXCC": "Keeps neighbouring workgroups on one of this many chiplets.",
    "StaggerU": "The number of places in K at which workgroups start, to spread their loads over the channels.",
    "StaggerUStride": "Bytes between those places.",
    "LdsPad": "Elements of padding in LDS, against bank conflicts. -1 leaves it to Tensile.",
    "LdsBlockSizePerPad": "Bytes of LDS between two paddings. -1 leaves it to Tensile.",
    "TransposeLDS": "What is contiguous in LDS: 0 the tile's axis, 1 as in memory, 2 K. -1 leaves it to Tensile.",
    "GlobalReadVectorWidth": "Elements in one load from memory. -1 leaves it to Tensile.",
    "LocalReadVectorWidth": "Elements in one read from LDS. -1 leaves it to Tensile.",
    "VectorWidth": "Adjacent results that a thread holds. -1 leaves it to Tensile.",
    "StoreVectorWidth": "Results in one store. -1 leaves it to Tensile.",
    "StoreRemapVectorWidth": "Passes the results through LDS, for contiguous stores this wide. 0 does not.",
    "SourceSwap": "Exchanges the instruction's operands, which changes the order of a thread's results.",
    "DirectToLds": "Loads from memory go straight to LDS, and use no registers.",
    "DirectToVgpr": "Loads from memory go straight to the registers that are multiplied, and skip LDS.",
    "AssertFree0ElementMultiple": "The kernel applies only where M is a multiple of this.",
    "AssertFree1ElementMultiple": "The kernel applies only where N is a multiple of this.",
    "AssertSummationElementMultiple": "The kernel applies only where K is a multiple of this.",
}


def meanings(space: SearchSpace) -> dict[str, str]:
    found = {name: _MEANINGS.get(name) or _MEANINGS.get(name.rstrip("AB")) for name in space.genes.values}
    return {name: meaning for name, meaning in found.items() if meaning}
