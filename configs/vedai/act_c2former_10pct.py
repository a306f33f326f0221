_base_ = ["../_base_/vedai.py", "../_base_/act_c2former.py"]

budget = dict(percent=10, seed=0)  # 77 pairs

_resize = dict(type="ResizePair", size=(1024, 1024))
train_dataloader = dict(
    dataset=dict(
        geometry=[_resize, dict(type="FlipPair")],
        prior=dict(type="ModelPrior", model="Qwen/Qwen2.5-VL-32B-Instruct"),
    )
)
val_dataloader = dict(geometry=[_resize])

# Twelve epochs with two learning rate decays, then two epochs of refinement at 0.0005.
train_cfg = dict(epochs=14)
default_hooks = dict(param_scheduler=dict(epoch_factors=(1,) * 8 + (0.1,) * 3 + (0.01, 0.5, 0.5)))
