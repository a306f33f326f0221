_base_ = ["../_base_/dronevehicle.py", "../_base_/act_compact.py"]

budget = dict(percent=10, seed=0)  # 1,799 pairs; --budget 1 and 5 give 180 and 900

# These vehicles are twice the size of those that `compact` was tuned on, and far more are labelled.
train_dataloader = dict(
    dataset=dict(
        labelled_pairs=8,
        unlabelled_pairs=8,
        crops_per_pair=4,  # the set is too large to stay decoded in memory
        crop=dict(side=(110, 185)),
        geometry=[dict(type="ResizePair", size=(128, 128)), dict(type="FlipPair")],
    )
)
val_dataloader = dict(geometry=[dict(type="ResizePair", scale=0.9)])
train_cfg = dict(epochs=6)
