from act.engine import compilation
from act.engine.compilation import should_compile


def test_compiling_is_opt_in(monkeypatch):
    monkeypatch.setattr(compilation, "_has_c_compiler", lambda: True)
    messages = []
    assert not should_compile(None, messages.append)
    assert should_compile(True, messages.append)
    assert len(messages) == 1


def test_missing_c_compiler_is_reported(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    messages = []
    assert not should_compile(True, messages.append)
    assert "no C compiler" in messages[0]
