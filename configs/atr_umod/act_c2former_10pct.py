_base_ = ["../_base_/atr_umod.py", "../_base_/act_c2former.py"]

budget = dict(percent=10, seed=0)

# With one label set for two unaligned cameras, CRA would be trained on offsets of zero.
model = dict(alignment=None)

# A pass over 558 pairs is too short for the paper's schedule: these epochs make 16,000 steps.
train_cfg = dict(epoch_steps=2000, burn_in=4000)
