# The generated scenes of `act demo-data`.
data = dict(
    type="PairFolders",
    root="work_dirs/demo_data",
    classes=["car", "van", "truck"],
    labels=dict(rgb="labels_rgb", ir="labels_ir"),
    tail=["van", "truck"],
)
budget = dict(count=8, seed=0)
