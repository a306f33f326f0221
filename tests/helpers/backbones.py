"""The smallest backbone of each family, as arguments of `TwoStreams`."""

BACKBONES = dict(
    efficientnet=dict(name="test_efficientnet"),
    convnext=dict(name="test_convnext"),
    swin=dict(
        name="swin_tiny_patch4_window7_224",
        arguments=dict(embed_dim=8, depths=(2, 1, 1, 1), num_heads=(1, 1, 1, 1)),
    ),
    pvt=dict(name="pvt_v2_b0", arguments=dict(embed_dims=(8, 8, 10, 16), depths=(1, 1, 1, 1))),
    dinov2=dict(
        name="vit_small_patch14_reg4_dinov2", arguments=dict(embed_dim=16, depth=1, num_heads=1)
    ),
    dinov3=dict(
        name="vit_small_patch16_dinov3", arguments=dict(embed_dim=16, depth=1, num_heads=1)
    ),
    mmdetection=dict(
        name="mmdet.ResNet",
        arguments=dict(
            depth=18,
            base_channels=16,
            norm_cfg=dict(type="BN", requires_grad=True),
            init_cfg=dict(type="Pretrained", checkpoint="weights/resnet.pth"),
        ),
    ),
)
