# RTMDet-R-tiny (Lyu et al., 2022) on two CSPNeXt streams.
_base_ = "../_base_/act_stock.py"

from act.config.stock import convert_stock_model  # noqa: E402

model = convert_stock_model("rotated_rtmdet/rotated_rtmdet_tiny-3x-dota")

# RTMDet's own optimizer and batch size. Its BatchNorm layers train, unlike those of a stock ResNet.
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=0.00025, weight_decay=0.05))
train_dataloader = dict(dataset=dict(labelled_pairs=4, unlabelled_pairs=4))
