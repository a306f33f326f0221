_base_ = "act_plus_compact_10pct.py"

budget = dict(percent=5)  # 38 images
