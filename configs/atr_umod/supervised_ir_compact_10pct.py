# The base config of the IR-only baselines.
_base_ = "supervised_compact_10pct.py"

modality = "ir"
