_base_ = ["../_base_/vedai_colour.py", "../_base_/act_compact.py"]

budget = dict(percent=10, seed=0)

# A nadir view can be flipped on either axis. With one camera, no modality can be degraded.
train_dataloader = dict(
    dataset=dict(
        geometry=[dict(type="ResizePair", size=(96, 96)), dict(type="FlipPair")],
        strong_view=[dict(type="DistortRgb"), dict(type="DistortIr")],
    )
)
