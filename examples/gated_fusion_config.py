# ACT with the custom fusion block of gated_fusion.py.
_base_ = "../configs/demo/act_compact.py"

custom_imports = dict(imports=["act.modules", "gated_fusion"])  # in this directory
model = dict(detector=dict(backbone=dict(type="GatedStreams")))
