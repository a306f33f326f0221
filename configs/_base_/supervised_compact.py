# The baseline of `compact`: its labelled crops get ACT's full strong augmentation.
_base_ = "compact.py"

train_dataloader = dict(dataset=dict(labelled_view={{_base_.train_dataloader.dataset.strong_view}}))
