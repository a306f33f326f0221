"""Process-wide settings. Commands apply them, and importing ACT as a library does not."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import signal
import sys
import threading
import time
from abc import ABC, abstractmethod
from typing import Any, Self

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4  # from glibc's malloc.h
_MIN_REPEAT_SECONDS = 2  # a launcher may forward a signal that the process group also receives


class SignalHandler(ABC):
    """A context manager in which the main thread passes SIGINT and SIGTERM to `_handle_signal`.

    Attributes:
        signal_number: The signal that the subclass recorded, or 0.
        handles_ignored_signals: Whether it includes a signal that the process inherited as ignored.
    """

    handles_ignored_signals = False

    def __init__(self) -> None:
        self.signal_number = 0
        self._signal_time = 0.0
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if self.handles_ignored_signals or signal.getsignal(number) != signal.SIG_IGN:
                    self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    @abstractmethod
    def _handle_signal(self, number: int, _: object) -> None: ...


class InterruptHandler(SignalHandler):
    """A context manager in which SIGTERM, like Ctrl-C, raises `KeyboardInterrupt`.

    Cleanup code then completes or removes partial files. A forked worker exits without a traceback.
    `signal_number` is the last signal that raised.
    """

    def __init__(self) -> None:
        super().__init__()
        self._process_id = os.getpid()

    def _handle_signal(self, number: int, _: object) -> None:
        if os.getpid() != self._process_id:
            os._exit(128 + number)
        if not self.signal_number or time.monotonic() - self._signal_time > _MIN_REPEAT_SECONDS:
            self.signal_number = number
            self._signal_time = time.monotonic()
            raise KeyboardInterrupt


def configure_allocator() -> None:
    """Make glibc keep freed memory for the rest of the process. Other C libraries are unaffected.

    By default glibc returns large blocks to the system, and every forward pass on a CPU then takes
    a page fault for each 4 kB of its activations.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_MXFAST, 0)):
            ctypes.CDLL(None).mallopt(parameter, value)


def _skip_final_collection() -> None:
    """Leave the heap to the operating system, which saves a second at exit.

    Triton's bindings report uncollected objects as leaks while the interpreter finalises. Every
    traceback and exit handler precedes this one, so stderr has no other message left to carry.
    """
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def configure_process() -> None:
    """Configure a process that runs one ACT command. Call it before importing OpenCV or torch."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # it warns about every unknown TIFF tag
    logging.raiseExceptions = False  # a full disk would print a traceback for every log record
    configure_allocator()
    gc.set_threshold(50_000)  # importing torch allocates a million long-lived objects
    atexit.register(_skip_final_collection)
