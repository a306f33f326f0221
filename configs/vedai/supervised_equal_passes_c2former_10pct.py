# The labelled pairs only, for as many epochs as ACT takes, which is far fewer steps.
_base_ = "supervised_c2former_10pct.py"

train_cfg = dict(count_labelled=True)
