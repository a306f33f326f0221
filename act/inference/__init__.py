"""From images to detections with a loaded model: backends, tiling, export and `act predict`."""
