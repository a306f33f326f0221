# The settings that all runs have in common.
custom_imports = dict(imports=["act.modules"])
default_scope = "mmrotate"
runner_type = "ActRunner"
randomness = dict(seed=0)

val_cfg = dict(type="ScoringLoop")
val_evaluator = dict(type="RotatedMeanAP", reference="ir", interpolation="11-point")

default_hooks = dict(
    logger=dict(type="RunRecord"),
    progress=dict(type="TerminalProgress"),
    pictures=dict(type="RunPictures"),
    # MMEngine's default hooks, which the loop and the hooks above replace.
    runtime_info=None,
    timer=None,
    sampler_seed=None,
    checkpoint=None,
)
