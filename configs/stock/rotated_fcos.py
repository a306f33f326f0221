# Rotated FCOS (Tian et al., ICCV 2019) on two ResNet-50 streams.
_base_ = "../_base_/act_stock.py"

from act.config.stock import convert_stock_model  # noqa: E402

model = convert_stock_model("rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota")
model["teaching"] = dict(threshold=0.3)  # a score is the class probability times the centreness
