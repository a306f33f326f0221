_base_ = ["../_base_/demo.py", "../_base_/act_compact.py"]

train_dataloader = dict(
    dataset=dict(
        labelled_pairs=8,
        unlabelled_pairs=8,
        geometry=[
            dict(type="ResizePair", size=(96, 96)),
            dict(type="FlipPair"),  # a nadir view can be flipped on either axis
        ],
    )
)
train_cfg = dict(epochs=3, epoch_steps=200, burn_in=200)
