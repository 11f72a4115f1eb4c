"""The calls to libcuda and libnccl that a collective needs where there is no torch."""

from __future__ import annotations

import ctypes
import time
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any

FLOAT32, SUM, MAX = 7, 0, 2
_NOT_READY, _IN_PROGRESS = 600, 7
# What a failed kernel leaves behind: an ECC or NVLink error, or a bad access. All kernels here are NCCL's.
_KERNEL_FAULTS = (214, 220, 700, 702, 714, 715, 716, 717, 718, 719, 226)


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


# The types of each function's arguments. All of them return a status.
CUDA: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuMemAlloc_v2": [POINTER(c_ulonglong), c_size_t],
    "cuMemcpyHtoD_v2": [c_ulonglong, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_ulonglong, c_size_t],
    "cuStreamQuery": [c_void_p],
}
NCCL: dict[str, list[Any]] = {
    "ncclGetUniqueId": [POINTER(UniqueId)],
    "ncclCommInitRank": [POINTER(c_void_p), c_int, UniqueId, c_int],
    "ncclCommGetAsyncError": [c_void_p, POINTER(c_int)],
    "ncclAllReduce": [c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p],
    "ncclBroadcast": [c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p],
    "ncclAllGather": [c_void_p, c_void_p, c_size_t, c_int, c_void_p, c_void_p],
    "ncclReduceScatter": [c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p],
    "ncclSend": [c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p],
    "ncclRecv": [c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p],
    "ncclGroupStart": [],
    "ncclGroupEnd": [],
}


class OwnCallFailed(Exception):
    """One of preflight's own calls failed, which says nothing of NCCL."""


class CollectiveFailed(Exception):
    """NCCL, or one of its kernels, failed."""


def load(path: str, signatures: dict[str, list[Any]]) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(path)
        for name, types in signatures.items():
            getattr(library, name).argtypes = types
    except (OSError, AttributeError) as error:
        raise OwnCallFailed(error) from None
    return library


class CudaDevice:
    """A GPU, in the context that NCCL then uses too. All work goes to the default stream, and so runs in order."""

    def __init__(self, ordinal: int) -> None:
        self._cuda, device, context = load("libcuda.so.1", CUDA), c_int(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), ordinal)
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)

    def _call(self, name: str, *arguments: object, allowed: int = 0) -> int:
        status: int = getattr(self._cuda, name)(*arguments)
        if status in _KERNEL_FAULTS:
            text = c_char_p()
            self._cuda.cuGetErrorString(status, byref(text))
            raise CollectiveFailed(f"CUDA error: {(text.value or b'').decode()} ({status})")
        if status not in (0, allowed):
            raise OwnCallFailed(f"{name} gives CUDA error {status}")
        return status

    def allocate(self, size: int) -> int:
        """Return the address of new memory, which lasts as long as the process."""
        address = c_ulonglong()
        self._call("cuMemAlloc_v2", byref(address), size)
        return address.value

    def write(self, address: int, data: bytes) -> None:
        self._call("cuMemcpyHtoD_v2", address, data, len(data))

    def read(self, address: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self._call("cuMemcpyDtoH_v2", data, address, size)
        return data.raw

    def is_working(self) -> bool:
        return self._call("cuStreamQuery", None, allowed=_NOT_READY) == _NOT_READY


class Communicator:
    def __init__(self, path: str, gpu: CudaDevice) -> None:
        self._nccl, self._gpu, self._handle = load(path, NCCL), gpu, c_void_p()

    def _text(self, name: str, argument: object) -> str:
        function = getattr(self._nccl, name, None)  # ncclGetLastError came with 2.13
        if not function:
            return ""
        function.restype = c_char_p
        return str(function(argument).decode(errors="replace"))

    def _check(self, name: str, status: int) -> int:
        if status not in (0, _IN_PROGRESS):  # in torch's words, which are those that `explain` reads
            kind, last = self._text("ncclGetErrorString", status), self._text("ncclGetLastError", None)
            raise CollectiveFailed(f"NCCL error in: {name}, {kind}\nLast error:\n{last}")
        return status

    def _state(self, name: str) -> int:
        state = c_int()
        self._check(name, self._nccl.ncclCommGetAsyncError(self._handle, byref(state)))
        return self._check(name, state.value)

    def call(self, name: str, *arguments: object) -> None:
        status = self._check(name, getattr(self._nccl, name)(*arguments))
        while status == _IN_PROGRESS:  # only with NCCL_COMM_BLOCKING=0
            time.sleep(0.001)
            status = self._state(name)

    def new_id(self) -> bytes:
        self.call("ncclGetUniqueId", byref(unique_id := UniqueId()))
        return bytes(unique_id)

    def join(self, world_size: int, unique_id: bytes, rank: int) -> None:
        self.call("ncclCommInitRank", byref(self._handle), world_size, UniqueId.from_buffer_copy(unique_id), rank)

    def enqueue(self, name: str, *arguments: object) -> None:
        self.call(name, *arguments, self._handle, None)

    def wait(self) -> None:
        """Wait for what was enqueued. After a network error a kernel never ends, so NCCL is asked meanwhile."""
        start = time.perf_counter()
        while True:
            is_working = self._gpu.is_working()
            self._state("ncclCommGetAsyncError")
            if not is_working:
                return
            time.sleep(min(0.02, (time.perf_counter() - start) / 100))  # adds at most a hundredth to a timed call
