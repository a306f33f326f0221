# VEDAI (Razakarivony and Jurie, 2016). The four classes and the split are inferred from the paper.
# For an official fold, set `fold` from 1 to 10.
data = dict(type="Vedai", root="data/VEDAI", size=1024, fold=None, seed=0)
