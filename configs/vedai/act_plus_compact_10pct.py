# Not yet run.
_base_ = ["../_base_/vedai.py", "../_base_/act_plus_compact.py"]

budget = dict(percent=10, seed=0)

# A nadir view can be rotated by any angle.
train_dataloader = dict(
    dataset=dict(
        geometry=[
            dict(type="ResizePair", size=(96, 96)),
            dict(type="FlipPair"),
            dict(type="TurnPair", degrees=180, probability=1),
        ],
        closeups=dict(vertical_flip=True),
    )
)
