# MMRotate's rotated RetinaNet head under ACT, on the backbone and one-level neck of `compact`.
_base_ = "../configs/demo/act_compact.py"

_retina = dict(
    type="RotatedRetinaHead",
    stacked_convs=1,
    feat_channels=64,
    anchor_generator=dict(
        type="FakeRotatedAnchorGenerator", angle_version="le90", scales=[6], ratios=[1], strides=[4]
    ),
    bbox_coder=dict(
        type="DeltaXYWHTRBBoxCoder", angle_version="le90", edge_swap=True, proj_xy=True
    ),
    loss_cls=dict(type="mmdet.FocalLoss", use_sigmoid=True),
    loss_bbox=dict(type="mmdet.L1Loss"),
    train_cfg=dict(
        assigner=dict(
            type="mmdet.MaxIoUAssigner",
            pos_iou_thr=0.4,
            neg_iou_thr=0.3,
            min_pos_iou=0.01,  # with 0, a box that overlaps no anchor makes every anchor positive
            ignore_iof_thr=0.5,  # without it, ignored regions train as background
            iou_calculator=dict(type="RBboxOverlaps2D"),
        ),
        allowed_border=-1,
        pos_weight=-1,
    ),
)
model = dict(detector=dict(head=dict(type="StockHead", head=_retina, stride=4)))
