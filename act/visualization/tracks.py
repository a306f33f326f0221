"""Rendering of track ids, lines and zones on a video frame."""

import cv2
import numpy as np

from act.structures import Labels
from act.structures.flight_records import FrameTracks
from act.visualization.boxes import draw_boxes, draw_outlined_text

_MAX_COORDINATE = 2**20  # near the horizon, a point's coordinates would overflow


def draw_tracks(image: np.ndarray, labels: Labels, tracks: FrameTracks) -> np.ndarray:
    """Return a copy of `image` with the boxes `labels`, their track ids, and the regions."""
    image = draw_boxes(image, labels)
    origins = (labels.corners.min(1) - (0, 2)).astype(int).tolist()
    for (x, y), track_id in zip(origins, tracks.track_ids.tolist(), strict=True):
        for shift, level in ((1, 0), (0, 255)) if track_id else ():  # white, over a shadow
            origin = x + shift, y + shift
            cv2.putText(image, str(track_id), origin, cv2.FONT_HERSHEY_PLAIN, 0.7, (level,) * 3)
    for name, outline in tracks.outlines.items():
        points = outline.clip(-_MAX_COORDINATE, _MAX_COORDINATE).astype(np.int32)
        if len(points):
            for colour, thickness in (((0, 0, 0), 3), ((255, 255, 255), 1)):
                cv2.polylines(image, [points], False, colour, thickness, cv2.LINE_AA)
            text = name.encode("ascii", "replace").decode()
            draw_outlined_text(image, text, (points[0] + (4, -4)).tolist(), 0.4)
    return image
