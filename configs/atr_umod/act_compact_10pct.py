_base_ = ["../_base_/atr_umod.py", "../_base_/act_compact.py"]

budget = dict(percent=10, seed=0)

# With one label set for two unaligned cameras, CRA would be trained on offsets of zero.
model = dict(alignment=None)
