# `--preset accurate`: deeper streams, a second RoI pass, and two rounds of pseudo-labels.
model = dict(detector=dict(backbone=dict(name="resnet18.tv_in1k"), closeups=dict(second_pass=True)))
train_cfg = dict(epoch_steps=2250, burn_in=1 / 3)
default_hooks = dict(scouting=dict(at=(2 / 3,)))
