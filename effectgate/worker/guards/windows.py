"""Windows has no process group to kill. A job does the same, and ends when its last handle closes."""

import sys

KILL_ON_JOB_CLOSE = 0x2000
EXTENDED_LIMITS = 9


def end_children_with_this_process() -> None:
    if sys.platform == "win32":
        import ctypes  # here, since only code that may start a process should pay for it

        kernel, handle = ctypes.WinDLL("kernel32"), ctypes.c_void_p
        job = handle(kernel.CreateJobObjectW(None, None))
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose third word holds the flags.
        limits = (ctypes.c_int64 * (18 if sys.maxsize > 2**32 else 14))(0, 0, KILL_ON_JOB_CLOSE)
        kernel.SetInformationJobObject(job, EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, handle(kernel.GetCurrentProcess()))
