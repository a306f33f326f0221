# The run behind the stored examples of each format: as small as a run can be.
_base_ = "../tiny_config.py"

model = dict(
    detector=dict(
        backbone=dict(strides=(2,), frozen=("bn1",)),
        neck=dict(out_channels=4),
        head=dict(stride=2),
    ),
    alignment=None,
    auxiliary=None,
    precision="float32",
)
