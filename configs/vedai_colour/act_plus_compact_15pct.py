_base_ = "act_plus_compact_10pct.py"

budget = dict(percent=15)  # 115 images
