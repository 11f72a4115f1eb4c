"""The agent's declarations of libcuda and libnccl, against NVIDIA's own headers."""

import ctypes
import re
import shutil
import subprocess

import pytest

from preflight.agent import native
from support import ROOT, real_nccl
from support.needs import unavailable

CUDA_HEADERS = ROOT / ".cache/cuda-headers/nvidia/cuda_runtime/include"
PROGRAM = r"""
#include <cstdio>
#include <type_traits>
#include <cuda.h>
#include <nccl.h>

template <class T> void show() {
    if constexpr (!std::is_pointer_v<T>) printf(" %s%zu", std::is_class_v<T> ? "struct" : "number", sizeof(T));
    else printf(" pointer");
}
template <class T> void show_written() {
    using To = std::remove_pointer_t<T>;
    show<T>();
    if constexpr (std::is_pointer_v<T> && (std::is_scalar_v<To> || std::is_same_v<To, ncclUniqueId>)) show<To>();
}
template <class Result, class... Arguments> void describe(const char *name, Result (**)(Arguments...)) {
    printf("%s", name), show<Result>(), (show_written<Arguments>(), ...), puts("");
}
#define FUNCTION(name) describe(#name, (decltype(&name) *)nullptr);
#define VALUE(name) printf("%s %d\n", #name, name);
int main() { BODY }
"""
KERNEL_FAULTS = """
    ECC_UNCORRECTABLE NVLINK_UNCORRECTABLE ILLEGAL_ADDRESS LAUNCH_TIMEOUT HARDWARE_STACK_ERROR ILLEGAL_INSTRUCTION
    MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE INVALID_PC LAUNCH_FAILED CONTAINED
""".split()  # noqa: SIM905
VALUES = {
    "ncclFloat32": native.FLOAT32,
    "ncclSum": native.SUM,
    "ncclMax": native.MAX,
    "ncclInProgress": native._IN_PROGRESS,
    "CUDA_ERROR_NOT_READY": native._NOT_READY,
    **{f"CUDA_ERROR_{name}": value for name, value in zip(KERNEL_FAULTS, native._KERNEL_FAULTS, strict=True)},
}


def shape(kind):
    if kind is ctypes.c_void_p:
        return "pointer"
    if issubclass(kind, ctypes._Pointer):
        return f"pointer {shape(kind._type_)}"
    return f"{'struct' if issubclass(kind, ctypes.Structure) else 'number'}{ctypes.sizeof(kind)}"


@pytest.mark.parametrize("version", [real_nccl.OLD, real_nccl.NEWEST])
def test_signatures_and_constants(version, tmp_path):
    nccl_h = real_nccl.wheel(version) / "nvidia/nccl/include/nccl.h"
    if not (shutil.which("c++") and CUDA_HEADERS.exists() and nccl_h.exists()):
        unavailable("this needs a C++ compiler and NVIDIA's headers in .cache (make test provides them)")
    # Of the runtime, whose headers need the CUDA compiler's, nccl.h uses only two types.
    text = re.sub(r"#include <cuda_\w+\.h>", "", nccl_h.read_text())
    (tmp_path / "nccl.h").write_text(f"typedef CUstream cudaStream_t; typedef CUevent cudaEvent_t;\n{text}")
    functions = native.CUDA | native.NCCL
    body = [f"FUNCTION({name})" for name in functions] + [f"VALUE({name})" for name in VALUES]
    command = ["c++", "-std=c++17", "-xc++", "-", f"-I{tmp_path}", f"-I{CUDA_HEADERS}", "-o", tmp_path / "show"]
    subprocess.run(command, input=PROGRAM.replace("BODY", " ".join(body)), text=True, check=True)
    assert subprocess.check_output([tmp_path / "show"], text=True).splitlines() == [
        *(" ".join([name, "number4", *map(shape, kinds)]) for name, kinds in functions.items()),
        *(f"{name} {value}" for name, value in VALUES.items()),
    ]
    # The old names of these take 32-bit sizes, and the header sends callers to the new ones.
    renamed = re.findall(r"#define (cu\w+) +(?:__CUDA_API_PT..\()?\1_v\d", (CUDA_HEADERS / "cuda.h").read_text())
    assert "cuMemAlloc" in renamed and native.CUDA.keys().isdisjoint(renamed)
