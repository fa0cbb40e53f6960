"""The functions, structures and constants of kernel32 that the other modules use. It can be imported on any system."""

import ctypes
import sys
from ctypes import c_int32, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

BOOL, DWORD, HANDLE, POINTER = c_int32, c_uint32, c_void_p, c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, and then the arguments
    "AssignProcessToJobObject": (BOOL, HANDLE, HANDLE),
    "CloseHandle": (BOOL, HANDLE),
    "CreateEventW": (HANDLE, POINTER, BOOL, BOOL, POINTER),
    "CreateJobObjectW": (HANDLE, POINTER, POINTER),
    "CreateSemaphoreW": (HANDLE, POINTER, c_int32, c_int32, POINTER),
    "CreateToolhelp32Snapshot": (HANDLE, DWORD, DWORD),
    "FlushInstructionCache": (BOOL, HANDLE, POINTER, c_size_t),
    "GenerateConsoleCtrlEvent": (BOOL, DWORD, DWORD),
    "GetCurrentProcess": (HANDLE,),
    "GetCurrentThread": (HANDLE,),
    "GetLogicalProcessorInformation": (BOOL, POINTER, POINTER),
    "GetThreadGroupAffinity": (BOOL, HANDLE, POINTER),
    "GlobalMemoryStatusEx": (BOOL, POINTER),
    "OpenProcess": (HANDLE, DWORD, BOOL, DWORD),
    "OpenThread": (HANDLE, DWORD, BOOL, DWORD),
    "QueryInformationJobObject": (BOOL, HANDLE, c_int32, POINTER, DWORD, POINTER),
    "ResumeThread": (DWORD, HANDLE),
    "RtlAddFunctionTable": (c_uint8, POINTER, DWORD, c_uint64),
    "RtlDeleteFunctionTable": (c_uint8, POINTER),
    "SetErrorMode": (DWORD, DWORD),
    "SetInformationJobObject": (BOOL, HANDLE, c_int32, POINTER, DWORD),
    "SetProcessInformation": (BOOL, HANDLE, c_int32, POINTER, DWORD),
    "SetThreadAffinityMask": (c_size_t, HANDLE, c_size_t),
    "TerminateJobObject": (BOOL, HANDLE, DWORD),
    "TerminateProcess": (BOOL, HANDLE, DWORD),
    "Thread32First": (BOOL, HANDLE, POINTER),
    "Thread32Next": (BOOL, HANDLE, POINTER),
    "VirtualAlloc": (POINTER, POINTER, c_size_t, DWORD, DWORD),
    "VirtualFree": (BOOL, POINTER, c_size_t, DWORD),
    "VirtualProtect": (BOOL, POINTER, c_size_t, DWORD, POINTER),
    "WaitForSingleObject": (DWORD, HANDLE, DWORD),
}

CREATE_SUSPENDED, CREATE_NEW_PROCESS_GROUP, CTRL_BREAK_EVENT = 0x4, 0x200, 1
JOB_ACCOUNTING, JOB_EXTENDED_LIMITS, JOB_SILENT_BREAKAWAY_OK, JOB_KILL_ON_CLOSE = 1, 9, 0x1000, 0x2000
MEM_COMMIT, MEM_RESERVE, MEM_RELEASE = 0x1000, 0x2000, 0x8000
PAGE_NOACCESS, PAGE_READONLY, PAGE_READWRITE, PAGE_EXECUTE_READ = 0x1, 0x2, 0x4, 0x20
PROCESS_TERMINATE, PROCESS_SET_QUOTA, PROCESS_POWER_THROTTLING = 0x1, 0x100, 4
RELATION_CACHE, DATA_CACHES = 2, (0, 2)  # the kinds CacheUnified and CacheData
SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX = 0x1, 0x2
SNAPSHOT_THREADS, THREAD_SUSPEND_RESUME, THREAD_QUERY_INFORMATION = 0x4, 0x2, 0x40


class MemoryStatus(ctypes.Structure):
    """MEMORYSTATUSEX"""

    _fields_ = (("length", DWORD), ("load", DWORD), ("physical", c_uint64), ("others", c_uint64 * 6))


class ProcessorPart(ctypes.Structure):
    """SYSTEM_LOGICAL_PROCESSOR_INFORMATION, with its union read as a CACHE_DESCRIPTOR"""

    _fields_ = (
        ("cores", c_size_t), ("relation", DWORD), ("padding", DWORD),
        ("level", c_uint8), ("ways", c_uint8), ("line", c_uint16), ("size", DWORD), ("kind", DWORD), ("rest", DWORD),
    )  # fmt: skip


class GroupAffinity(ctypes.Structure):
    """GROUP_AFFINITY"""

    _fields_ = (("cores", c_size_t), ("group", c_uint16), ("reserved", c_uint16 * 3))


class JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION"""

    _fields_ = (("times", c_uint64 * 2), ("flags", DWORD), ("others", c_uint64 * 15))


class ThreadEntry(ctypes.Structure):
    """THREADENTRY32"""

    _fields_ = (("size", DWORD), ("usage", DWORD), ("thread", DWORD), ("process", DWORD), ("others", DWORD * 3))


@cache
def kernel32() -> Any:
    """A copy of our own, since other packages declare other types on `ctypes.windll.kernel32`."""
    if sys.platform != "win32":
        raise NotImplementedError
    library = ctypes.WinDLL("kernel32", use_last_error=True)
    for name, (result, *arguments) in _SIGNATURES.items():
        if function := getattr(library, name, None):  # 32-bit Windows has no function tables
            function.restype, function.argtypes = result, arguments
    return library


def attempt(name: str, *arguments: Any) -> int:
    """A function's result, whatever it is."""
    return getattr(kernel32(), name)(*arguments) or 0


def call(name: str, *arguments: Any) -> int:
    """The result of a function that returns zero when it fails. Then this raises OSError."""
    result = attempt(name, *arguments)
    if sys.platform == "win32" and not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def thread_cores(thread: int) -> frozenset[int]:
    """Cores are numbered within the thread's processor group, which has at most 64."""
    affinity = GroupAffinity()
    call("GetThreadGroupAffinity", thread, ctypes.byref(affinity))
    return frozenset(core for core in range(64) if affinity.cores >> core & 1)


def processor_name() -> str:
    if sys.platform != "win32":
        raise NotImplementedError
    import winreg

    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0])
    except OSError:
        return ""
