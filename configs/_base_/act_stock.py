# ACT at the paper's DroneVehicle settings, for a detector from `convert_stock_model`.
_base_ = ["dronevehicle.py", "act_c2former.py"]

budget = dict(percent=10, seed=0)

# Lengths below 1 are fractions of the run, so they suit any data set and any number of epochs.
# The shapes in a stock head's losses depend on the boxes, which rules out CUDA graphs.
train_cfg = dict(epoch_steps=1800, burn_in=0.25, cuda_graphs=False)
default_hooks = dict(
    param_scheduler=dict(warmup=0.03, epoch_factors=None),
    ema=dict(horizon=0.07),
)
