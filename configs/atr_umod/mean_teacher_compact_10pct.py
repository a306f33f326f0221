_base_ = "cmc_mt_compact_10pct.py"

model = dict(teaching=dict(type="MeanTeacher"), auxiliary=None)

# The teacher's input is augmented independently of the student's.
train_dataloader = dict(dataset=dict(weak_view=[dict(type="DistortRgb"), dict(type="DistortIr")]))
