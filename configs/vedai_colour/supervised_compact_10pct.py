_base_ = ["../_base_/vedai_colour.py", "../_base_/compact.py"]

budget = dict(percent=10, seed=0)

# A nadir view can be flipped on either axis.
train_dataloader = dict(
    dataset=dict(geometry=[dict(type="ResizePair", size=(96, 96)), dict(type="FlipPair")])
)
