_base_ = ["../_base_/atr_umod.py", "../_base_/act_plus_compact.py"]

budget = dict(percent=10, seed=0)

# One label set for two cameras that are not aligned would teach CRA that offsets are zero.
model = dict(alignment=None)
