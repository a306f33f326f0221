_base_ = ["../_base_/vedai.py", "../_base_/act_compact.py"]

budget = dict(percent=10, seed=0)  # 77 pairs; --budget 5 and 15 give 38 and 115

# A nadir view can be flipped on either axis.
train_dataloader = dict(
    dataset=dict(geometry=[dict(type="ResizePair", size=(96, 96)), dict(type="FlipPair")])
)
