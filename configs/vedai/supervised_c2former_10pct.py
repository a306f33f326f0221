# The labelled pairs only, for as many steps as ACT takes.
_base_ = "cmc_mt_c2former_10pct.py"

model = dict(teaching=None, auxiliary=None)
