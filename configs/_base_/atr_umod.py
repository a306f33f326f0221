# ATR-UMOD ("Fusion Meets Diverse Conditions", ICCV 2025): one label set, four classes.
data = dict(
    type="PairFolders",
    root="data/atr_umod",
    classes=["car", "van", "truck", "freight_car"],
    merge=dict(car=["suv"], truck=["tank_truck"], freight_car=["trailer"]),
    ignore=["*"],  # every other name is an ignored region
    tail=["van", "truck", "freight_car"],
)
