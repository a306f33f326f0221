"""Adapters for the necks and heads of MMRotate and MMDetection.

`act.config.stock` derives their configs from a stock detector's config.
"""
