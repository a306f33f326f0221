# Each IR image and its boxes are warped by a known displacement field, to evaluate CRA.
_base_ = ["../_base_/atr_umod.py", "../_base_/act_compact.py"]

data = dict(_delete_=True, type="WarpedPairs", root="data/atr_umod", source={{_base_.data}})
budget = dict(percent=10, seed=0)

# These vehicles are 12 px wide, so an IoU of 0.5 would exclude the larger half of the offsets.
model = dict(alignment=dict(stride=4, anchor_iou=0.2, head=dict(type="OffsetCorrelation")))
