# DroneVehicle (Sun et al., TCSVT 2022), as downloaded or in C²Former's cropped layout.
data = dict(type="DroneVehicle", root="data/DroneVehicle")
