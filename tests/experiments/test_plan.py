import pytest

from act.errors import InputError
from act.experiments.plan import read_plan


def test_read_plan_skips_bom_comments_and_blank_lines(tmp_path):
    text = "\ufeff# name, then arguments\r\n\r\nfirst a.py\r\nsecond 'b c.py' --seed 1  # note"
    (tmp_path / "plan").write_bytes(text.encode())
    assert read_plan(tmp_path / "plan") == dict(first=["a.py"], second=["b c.py", "--seed", "1"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# empty", "lists no runs"),
        ("first", "line 1: expected a unique run name"),
        ("../first a.py", "line 1: expected a unique run name"),
        ("first a.py\nfirst b.py", "line 2: expected a unique run name"),
        ("first 'a.py", "line 1: No closing quotation"),
    ],
)
def test_read_plan_rejects_invalid_file(tmp_path, text, message):
    (tmp_path / "plan").write_text(text)
    with pytest.raises(InputError, match=message):
        read_plan(tmp_path / "plan")
