from types import SimpleNamespace

from act.engine.hooks import progress
from tests.helpers.runs import build_runner


def test_lines_show_time_left_of_passes_and_of_slower_steps(demo, tmp_path, capsys, monkeypatch):
    runner = build_runner(demo, tmp_path, {"train_cfg.burn_in": 3})
    hook = progress.TerminalProgress()
    hook.before_train(runner)
    times = iter([0, 3, 10, 40, 50])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(times)))
    for step in range(2):
        hook.after_train_iter(runner, step, outputs={})
    for completed in (1, 2):
        hook.after_pass_iter(runner, "crop proposals", completed, total=5)
    hook.after_train_iter(runner, 2, outputs={})
    output = capsys.readouterr().out
    # A step takes 3 s, and each of the last three is expected to take 7 s.
    assert "2/6  0:00:24 left" in output
    assert "crop proposals: 2/5 pairs  0:01:30 left" in output
    assert "3/6  0:00:21 left" in output  # the pass does not count as a slow step
