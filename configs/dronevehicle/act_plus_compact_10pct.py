# Not yet run. The sizes are those of act_compact_10pct.py.
_base_ = ["../_base_/dronevehicle.py", "../_base_/act_plus_compact.py"]

budget = dict(percent=10, seed=0)

train_dataloader = dict(
    dataset=dict(
        labelled_pairs=8,
        unlabelled_pairs=8,
        crops_per_pair=4,
        crop=dict(side=(110, 185)),
        geometry=[
            dict(type="ResizePair", size=(128, 128)),
            dict(type="FlipPair"),
            dict(type="TurnPair"),
        ],
        closeups=dict(scale=0.9),
    )
)
val_dataloader = dict(geometry=[dict(type="ResizePair", scale=0.9), dict(type="RealignRgb")])
train_cfg = dict(epochs=6)
