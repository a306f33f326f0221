# ACT as in the paper. Set a component to None to remove it.
_base_ = "c2former.py"

model = dict(
    teaching=dict(type="ConsensusLabels", threshold=0.4, weight=1.0),  # CMC-MT
    alignment=dict(type="RegionAlignment", align=1.0, cycle=0.5, match=0.5, smooth=0.3),  # CRA
    auxiliary=dict(type="AuxiliaryPaths", weight=1.0),
)
train_dataloader = dict(
    dataset=dict(
        composition=dict(type="ComposeTailPairs", probability=0.8, count=(1, 4)),  # TG-CMIA
        prior=dict(type="PixelPrior"),
    )
)
