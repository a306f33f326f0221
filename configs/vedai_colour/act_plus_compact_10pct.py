# What `act train --data` chooses for these images.
_base_ = ["../_base_/vedai_colour.py", "../_base_/act_plus_compact.py"]

budget = dict(percent=10, seed=0)  # 77 images

# A nadir view can be rotated by any angle. With one camera, no modality can be degraded.
train_dataloader = dict(
    dataset=dict(
        geometry=[
            dict(type="ResizePair", size=(96, 96)),
            dict(type="FlipPair", horizontal=0.5, vertical=0, both=0),
            dict(type="TurnPair", degrees=180, probability=1),
        ],
        strong_view=[dict(type="DistortRgb"), dict(type="DistortIr")],
        closeups=dict(vertical_flip=True),
    )
)
