# RoI Transformer (Ding et al., CVPR 2019) on two ResNet-50 streams.
_base_ = "../_base_/act_stock.py"

from act.config.stock import convert_stock_model  # noqa: E402

model = convert_stock_model("roi_trans/roi-trans-le90_r50_fpn_1x_dota")
model["teaching"] = dict(threshold=0.7)  # softmax scores are higher than those of a focal loss
