"""Graceful shutdown: SIGTERM and Ctrl-C wait for the step to end, so that the run can be saved.

A terminal or a scheduler sends these signals to loader workers too, and a loader whose worker dies
raises in the middle of a step. So workers ignore them, except for a SIGTERM from their parent.
Where a signal's sender is unknown, as on macOS, every SIGTERM ends a worker.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from act.errors import TrainingInterrupted
from act.runtime.process import SignalHandler

_SHUTDOWN_SIGNALS = signal.SIGINT, signal.SIGTERM
_MIN_REPEAT_SECONDS = 1  # a launcher forwards Ctrl-C, so one key press may arrive twice


class ShutdownHandler(SignalHandler):
    """A context manager in which a signal raises `TrainingInterrupted`, unless `is_deferring`.

    A second Ctrl-C, over a second after the first, is never deferred.

    Attributes:
        signal_number: The first signal that arrived, or 0.
        is_deferring: Whether a signal is only recorded in `signal_number`.
    """

    handles_ignored_signals = True
    is_deferring = False

    def _handle_signal(self, number: int, _: object) -> None:
        is_repeated_interrupt = (
            self.signal_number == number == signal.SIGINT
            and time.monotonic() - self._signal_time > _MIN_REPEAT_SECONDS
        )
        if not self.signal_number:
            self.signal_number = number
            self._signal_time = time.monotonic()
        if is_repeated_interrupt or not self.is_deferring:
            raise TrainingInterrupted(number)


def _can_identify_sender() -> bool:
    return hasattr(signal, "sigwaitinfo") and hasattr(signal, "pthread_sigmask")


@contextmanager
def block_signals() -> Iterator[None]:
    """Block the shutdown signals, so that new workers inherit the mask before they run any code.

    Windows has no signal masks.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    blocked_signals = _SHUTDOWN_SIGNALS if _can_identify_sender() else (signal.SIGINT,)
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked_signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _exit_on_sigterm(sender_pid: int | None) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != sender_pid:
        pass
    os._exit(0)


def configure_worker_signals(_worker_id: int) -> None:
    """Make a loader worker ignore Ctrl-C, and any SIGTERM that is not from the training process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Under forkserver, the process that created the worker is not `os.getppid()`.
    if _can_identify_sender() and (parent := multiprocessing.parent_process()):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_on_sigterm, args=(parent.pid,), daemon=True).start()
