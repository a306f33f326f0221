import csv

from act.experiments import tables
from act.experiments.grouping import group_runs


def test_build_table_statistics_equal_manual_calculation(make_record):
    mean_aps = dict(supervised=(0.2, 0.4, 0.3), act=(0.3, 0.6, 0.6))
    runs = [
        make_record(f"{method}_10pct_{index}", subset=str(index), mAP=mean_ap)
        for method in mean_aps
        for index, mean_ap in enumerate(mean_aps[method])
    ]
    supervised_row, act_row = tables.build_table(group_runs(runs))
    assert (supervised_row["run"], supervised_row["runs"]) == ("supervised_10pct", 3)
    assert str(supervised_row["last epoch"]) == "0.300 ± 0.100"
    assert supervised_row["gain"] is None
    assert str(act_row["gain"]) == "+0.200 ± 0.058"


def test_build_table_gain_is_over_supervised_run_with_same_subset(make_record):
    supervised_settings = dict(make_record("").settings, model={})
    runs = [
        make_record("act", mAP=0.5),
        make_record("selected", subset="b", settings=supervised_settings, mAP=0.4),
        make_record("supervised", settings=supervised_settings, mAP=0.3),
    ]
    gains = [(row["run"], str(row["gain"])) for row in tables.build_table(group_runs(runs))]
    assert gains == [("selected", "None"), ("supervised", "None"), ("act", "+0.200")]


def test_table_formats_escape_run_names(make_record):
    rows = tables.build_table(group_runs([make_record("=a|b&c_%\\x")]))
    assert r"| =a\|b\&c\_%\\x |" in tables.format_markdown(rows)
    assert r"=a$|$b\&c\_\%\textbackslash{}x &" in tables.format_latex(rows)
    assert next(csv.DictReader(tables.format_csv(rows).splitlines()))["run"] == "'=a|b&c_%\\x"
