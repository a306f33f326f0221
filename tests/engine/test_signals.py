import pickle
import signal

import pytest

from act.engine.signals import ShutdownHandler, block_signals, configure_worker_signals
from act.errors import TrainingInterrupted


def test_shutdown_handler_raises_unless_deferring():
    with ShutdownHandler() as shutdown:
        shutdown.is_deferring = True
        signal.raise_signal(signal.SIGTERM)
        assert shutdown.signal_number == signal.SIGTERM
        shutdown.is_deferring = False
        with pytest.raises(TrainingInterrupted):
            signal.raise_signal(signal.SIGTERM)


def test_block_signals_leaves_sigterm_where_sender_is_unknown(monkeypatch):
    monkeypatch.delattr(signal, "sigwaitinfo", raising=False)  # as on macOS
    with block_signals():
        assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGINT}


def test_worker_ignores_interrupt_without_signal_masks(monkeypatch):
    for name in ("sigwaitinfo", "pthread_sigmask"):  # as on Windows
        monkeypatch.delattr(signal, name, raising=False)
    worker_init_fn = pickle.loads(pickle.dumps(configure_worker_signals))
    with ShutdownHandler(), block_signals():  # the first restores the handlers
        worker_init_fn(0)
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN
