"""Launch an exported kernel without gemmlab, and check it: python launch_folder.py FOLDER source|cubin"""

import ctypes
import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from cuda.bindings import driver as cu

DTYPES = {
    "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16,
    "f8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2,
}  # fmt: skip
SCALARS = {"f32": np.float32, "u32": np.uint32}
POISON = 0xFF  # as every byte, it is a NaN in every type


def call(name, *arguments):
    status, *results = getattr(cu, name)(*arguments)
    assert not status, f"{name}: {status.name}"
    return results[0] if results else None


def array(memory, buffer):
    dtype = np.dtype(DTYPES[buffer["dtype"]])
    strides = [dtype.itemsize * stride for stride in buffer.get("strides", [1])]
    return np.ndarray(buffer["shape"], dtype, memory, strides=strides)


def expected(features, a, b, bias=None, scale_a=None, scale_b=None):
    result = a @ b
    if scale_a is not None:
        result *= np.outer(scale_a, scale_b)
    if bias is not None:
        result += bias[:, None]
    if "swiglu" in features:
        gate, up = np.split(result, 2, axis=1)
        return gate / (1 + np.exp(-gate)) * up
    if "gelu" in features:
        return result / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (result + 0.044715 * result**3)))
    return result


def tensor_map(fields, addresses):
    encoded = call(
        "cuTensorMapEncodeTiled",
        getattr(cu.CUtensorMapDataType, fields["tensorDataType"]),
        fields["tensorRank"],
        addresses[fields["globalAddress"]],
        [cu.cuuint64_t(number) for number in fields["globalDim"]],
        [cu.cuuint64_t(number) for number in fields["globalStrides"]],
        [cu.cuuint32_t(number) for number in fields["boxDim"]],
        [cu.cuuint32_t(number) for number in fields["elementStrides"]],
        getattr(cu.CUtensorMapInterleave, fields["interleave"]),
        getattr(cu.CUtensorMapSwizzle, fields["swizzle"]),
        getattr(cu.CUtensorMapL2promotion, fields["l2Promotion"]),
        getattr(cu.CUtensorMapFloatOOBfill, fields["oobFill"]),
    )
    return np.frombuffer(ctypes.string_at(encoded.getPtr(), 128), np.uint8)


def value_of(argument, addresses):
    if argument["type"] == "tensor_map":
        return tensor_map(argument["encode"], addresses)
    if argument["type"] == "pointer":
        return np.array([addresses[argument["buffer"]]], np.uint64)
    return np.array([argument["value"]], SCALARS[argument["type"]])


def configuration(launch):
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch["grid"]
    config.blockDimX, config.blockDimY, config.blockDimZ = launch["block"]
    config.sharedMemBytes = launch["shared_bytes"]
    if launch["programmatic_stream_serialization"]:
        early = cu.CUlaunchAttribute()
        early.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [early], 1
    return config


def main(folder, image):
    launch = json.loads((folder / "launch.json").read_text())
    buffers, features = launch["buffers"], (launch["problem"].get("epilogue") or "").split("+")
    call("cuInit", 0)
    call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0)))
    module = call("cuModuleLoadData", (folder / launch[image]).read_bytes() + b"\0")
    function = call("cuModuleGetFunction", module, launch["kernel"].encode())
    limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    call("cuFuncSetAttribute", function, limit, launch["shared_bytes"])

    host = {name: np.full(each["bytes"], 0 if each["zeroed"] else POISON, np.uint8) for name, each in buffers.items()}
    inputs = {name: array(host[name], buffer) for name, buffer in buffers.items() if "shape" in buffer}
    d = inputs.pop("d")
    addresses = {name: int(call("cuMemAlloc", memory.size)) if memory.size else 0 for name, memory in host.items()}

    def upload(name):
        if addresses[name]:
            call("cuMemcpyHtoD", addresses[name], host[name].ctypes.data, host[name].size)

    upload("workspace")
    upload("flags")
    values = [value_of(argument, addresses) for argument in launch["arguments"]]
    table = np.array([value.ctypes.data for value in values], np.uint64)
    random = np.random.default_rng(0)
    for _ in range(2):  # the flags are zeroed only once
        for name, each in inputs.items():
            each[...] = random.normal(scale=0.1 if name.startswith("scale") else 1, size=each.shape)
            upload(name)
        d[...] = np.nan
        upload("d")
        call("cuLaunchKernelEx", configuration(launch), function, table.ctypes.data, 0)
        call("cuMemcpyDtoH", host["d"].ctypes.data, addresses["d"], host["d"].size)
        exact = expected(features, **{name: each.astype(float) for name, each in inputs.items()})
        np.testing.assert_allclose(d.astype(float), exact, rtol=2**-7, atol=0.01)
    print(f"{launch['solution']} is right")


if __name__ == "__main__":
    sys.modules["gemmlab"] = None  # any import of it now fails
    main(Path(sys.argv[1]), sys.argv[2])
