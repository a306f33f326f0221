"""The network of one backbone branch, from timm or from MMRotate's registry."""
