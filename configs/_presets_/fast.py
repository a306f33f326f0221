# `--preset fast`: a light network finds the vehicles, and the RoI head's ResNet-18 classifies them.
scale_factor = 0.9  # of the scale at which the detector sees the images

model = dict(
    detector=dict(
        backbone=dict(name="mobilenetv4_conv_small.e2400_r224_in1k"),
        neck=dict(out_channels=48),
        closeups=dict(name="resnet18.tv_in1k"),
    )
)
train_cfg = dict(epoch_steps=2400)
