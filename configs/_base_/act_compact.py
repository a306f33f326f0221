# ACT on `compact`. Set a component to None to remove it.
_base_ = "compact.py"

model = dict(
    teaching=dict(type="ConsensusLabels", threshold=0.4, weight=1.0),  # CMC-MT
    alignment=dict(type="RegionAlignment"),  # CRA
    auxiliary=dict(type="AuxiliaryPaths", neck=dict(out_channels=32)),
)
train_dataloader = dict(
    dataset=dict(
        composition=dict(type="ComposeTailPairs"),  # TG-CMIA
        prior=dict(type="PixelPrior"),
    )
)
default_hooks = dict(scouting=dict(type="ScoutUnlabelled"))
