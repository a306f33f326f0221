# ACT+ without the unlabelled images.
_base_ = "act_plus_compact_10pct.py"

model = dict(teaching=None)
