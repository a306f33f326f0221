# The colour images of VEDAI at 512 px. Vehicles of other classes than the four are background.
_base_ = "vedai.py"

data = dict(size=512, camera="rgb", other_classes="background")
