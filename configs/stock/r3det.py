# R3Det (Yang et al., AAAI 2021) on two ResNet-50 streams.
_base_ = "../_base_/act_stock.py"

from act.config.stock import convert_stock_model  # noqa: E402

model = convert_stock_model("r3det/r3det-oc_r50_fpn_1x_dota")
