_base_ = "cmc_mt_compact_10pct.py"

modality = "ir"

# Crops are sampled around objects, which cover far more of them than the 1% of a full image.
model = dict(teaching=dict(type="DenseTeacher", share=0.05))
