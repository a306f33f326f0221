"""The semi-supervised baselines of the paper. `docs/study.md` lists our adaptations."""
