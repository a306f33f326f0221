# The detector and the augmentation of ACT+, with all labels and so without pseudo-labelling.
_base_ = "act_plus_compact_10pct.py"

budget = dict(percent=100)
model = dict(teaching=None)
train_cfg = dict(epochs=1, epoch_steps=7200)
