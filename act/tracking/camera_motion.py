"""The motion of the ground in a video, as a homography from each frame to the next.

Corners of a keyframe are followed by optical flow for as long as most of them are in view. Errors
therefore add up for each keyframe, not for each frame, and a hovering camera does not drift.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from act.structures.labels import Labels
from act.structures.pair import make_affine
from act.structures.size import get_image_size
from act.tracking.geometry import normalise_homography

_WORKING_PIXEL_COUNT = 320 * 256  # images are reduced to about this; all lengths below are in it
_CORNER_COUNT = 100
_MIN_CORNER_DISTANCE = 12
_MASK_MARGIN = 5
_WINDOW_SIZE = 11, 11
_PYRAMID_DEPTH = 2
_FLOW_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02
_DETAIL_DEVIATION = 40  # in grey levels, after normalisation
_MAX_RESIDUAL_RATIO = 0.8  # of a window's contrast; a blank image gives 1
_MAX_REPROJECTION_ERROR = 0.75
_MIN_INLIER_COUNT = 12
_MIN_INLIER_FRACTION = 0.35
_MIN_HOMOGRAPHY_COVERAGE = 0.15  # of the image; points in less determine only a similarity
_KEYFRAME_INLIER_RATIO = 0.7  # of the keyframe's first match


class _WorkingImage:
    """A reduced copy of an image (H, W, 3), with the boxes (N, 5) of its vehicles.

    Attributes:
        grey: The reduced image.
        detail: Its high frequencies at a fixed contrast, which a change of exposure preserves.
        matrix: The (3, 3) map from the image's pixels to OpenCV's coordinates in `grey`.
    """

    def __init__(self, image: np.ndarray, boxes: np.ndarray) -> None:
        width, height = get_image_size(image)
        factor = round((width * height / _WORKING_PIXEL_COUNT) ** 0.5)
        factor = min(max(factor, 1), width, height)
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        grey = grey[: height - height % factor, : width - width % factor]
        self.grey = cv2.resize(
            grey, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA
        )
        self.matrix = make_affine(1 / factor, 1 / factor, -0.5, -0.5)
        background = cv2.blur(self.grey, (15, 15))
        gain = _DETAIL_DEVIATION / (cv2.norm(self.grey, background) / self.grey.size**0.5 + 1)
        self.detail = cv2.addWeighted(self.grey, gain, background, -gain, 128)
        self._boxes = boxes

    def build_ground_mask(self) -> np.ndarray:
        """Return the uint8 mask of the pixels away from vehicles, which may move."""
        boxes = self._boxes * (*[self.matrix[0, 0]] * 4, 1)
        for margin in (_MASK_MARGIN, 0):  # a full car park has no pixel far from a vehicle
            mask = np.full_like(self.grey, 255)
            corners = Labels(boxes + np.array([0, 0, 2, 2, 0]) * margin).corners
            for polygon in corners.astype(np.int32):
                cv2.fillConvexPoly(mask, polygon, (0,))
            if cv2.countNonZero(mask) > mask.size / 3:
                break
        return mask


def _fit_matrix(
    sources: np.ndarray, targets: np.ndarray, image: np.ndarray
) -> tuple[np.ndarray | None, int]:
    """Fit a homography to the matches (N, 2) in `image`. Returns it, or None, and its inliers."""
    if len(sources) < _MIN_INLIER_COUNT:
        return None, 0
    matrix, mask = cv2.findHomography(
        sources, targets, cv2.RANSAC, _MAX_REPROJECTION_ERROR, maxIters=200
    )
    if matrix is None or (inlier_count := int(mask.sum())) < _MIN_INLIER_COUNT:
        return None, 0
    sources, targets = sources[mask.ravel() > 0], targets[mask.ravel() > 0]
    if cv2.contourArea(cv2.convexHull(sources)) < _MIN_HOMOGRAPHY_COVERAGE * image.size:
        similarity, _ = cv2.estimateAffinePartial2D(sources, targets)
        return (None, 0) if similarity is None else (np.r_[similarity, [(0, 0, 1)]], inlier_count)
    return (matrix, inlier_count) if np.linalg.det(matrix) > 0 else (None, 0)


class _Keyframe:
    """The corners of one camera's image. Its matrices map between `_WorkingImage.grey` images."""

    def __init__(self, modality: str, image: _WorkingImage) -> None:
        self.modality = modality
        self.image = image
        self.first_inlier_count = 0
        self._mask = image.build_ground_mask()
        corners = cv2.goodFeaturesToTrack(
            image.grey, _CORNER_COUNT, 0.005, _MIN_CORNER_DISTANCE, mask=self._mask
        )
        self.corners = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
        contrast = cv2.blur(cv2.absdiff(image.detail, np.full_like(image.grey, 128)), _WINDOW_SIZE)
        x, y = self.corners.astype(int).T
        self._max_residuals = _MAX_RESIDUAL_RATIO * contrast[y, x]

    def refine_matrix(
        self, image: _WorkingImage, guess: np.ndarray
    ) -> tuple[np.ndarray | None, int]:
        """Return the matrix to `image` that is near `guess`, or None, and its number of inliers."""
        expected = cv2.perspectiveTransform(self.corners[None], guess)[0]
        is_visible = ((expected >= 2) & (expected < np.subtract(image.grey.shape[::-1], 2))).all(1)
        if len(corners := self.corners[is_visible]) < _MIN_INLIER_COUNT:
            return None, 0
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        size = get_image_size(self.image.grey)
        warped = cv2.warpPerspective(image.detail, guess, size, flags=flags, borderValue=(128,))
        points, status, residuals = cv2.calcOpticalFlowPyrLK(
            self.image.detail,
            warped,
            corners,
            corners.copy(),
            winSize=_WINDOW_SIZE,
            maxLevel=_PYRAMID_DEPTH,
            criteria=_FLOW_CRITERIA,
        )
        is_found = (status.ravel() > 0) & (residuals.ravel() < self._max_residuals[is_visible])
        correction, inlier_count = _fit_matrix(corners[is_found], points[is_found], warped)
        if correction is None or inlier_count < _MIN_INLIER_FRACTION * len(corners):
            return None, 0
        return guess @ correction, inlier_count

    def search_matrix(self, image: _WorkingImage) -> np.ndarray | None:
        """Return a coarse matrix to `image` from ORB descriptors, which need no guess."""
        orb = cv2.ORB.create(500, nlevels=4, edgeThreshold=16, patchSize=16)
        sources, source_descriptors = orb.detectAndCompute(self.image.detail, self._mask)
        targets, target_descriptors = orb.detectAndCompute(image.detail, None)
        if min(len(sources), len(targets)) < _MIN_INLIER_COUNT:
            return None
        matches = cv2.BFMatcher(cv2.NORM_HAMMING, True).match(
            source_descriptors, target_descriptors
        )
        if len(matches) < _MIN_INLIER_COUNT:
            return None
        points = np.array([(sources[m.queryIdx].pt, targets[m.trainIdx].pt) for m in matches])
        similarity, _ = cv2.estimateAffinePartial2D(points[:, 0].copy(), points[:, 1].copy())
        return None if similarity is None else np.r_[similarity, [(0, 0, 1)]]


@dataclass
class _Frame:
    """The images of one frame by modality, which are reduced on demand."""

    images: Mapping[str, np.ndarray]
    boxes: np.ndarray

    def __post_init__(self) -> None:
        self._working_images: dict[str, _WorkingImage] = {}

    def get_working_image(self, modality: str) -> _WorkingImage:
        if modality not in self._working_images:
            self._working_images[modality] = _WorkingImage(self.images[modality], self.boxes)
        return self._working_images[modality]


class CameraMotionEstimator:
    """Estimates the motion of the ground in consecutive frames.

    It follows IR, which works at night, and changes to the other camera when that fails.
    """

    def __init__(self) -> None:
        self._previous: _Frame | None = None
        self._keyframe: _Keyframe | None = None
        self._keyframe_to_previous = np.eye(3)  # in pixels of the full images
        self._last_motion = np.eye(3)

    def _iter_keyframes(self, previous: _Frame) -> Iterator[tuple[_Keyframe, np.ndarray]]:
        """Yield each keyframe to try, with the matrix from it to the `previous` frame."""
        if self._keyframe:
            yield self._keyframe, self._keyframe_to_previous
        for modality in sorted(previous.images):
            image = previous.get_working_image(modality)
            if not self._keyframe or self._keyframe.image is not image:
                yield _Keyframe(modality, image), np.eye(3)

    def _match_keyframe(
        self, keyframe: _Keyframe, frame: _Frame, guess: np.ndarray
    ) -> tuple[np.ndarray | None, int]:
        """Return the matrix from `keyframe` to `frame`, or None, and its number of inliers."""
        if len(keyframe.corners) < _MIN_INLIER_COUNT:
            return None, 0
        image = frame.get_working_image(keyframe.modality)
        guess = image.matrix @ guess @ np.linalg.inv(keyframe.image.matrix)
        matrix, inlier_count = keyframe.refine_matrix(image, guess)
        if matrix is None and (coarse_matrix := keyframe.search_matrix(image)) is not None:
            matrix, inlier_count = keyframe.refine_matrix(image, coarse_matrix)
        if matrix is None:
            return None, 0
        return np.linalg.inv(image.matrix) @ matrix @ keyframe.image.matrix, inlier_count

    def estimate_motion(
        self, images: Mapping[str, np.ndarray], boxes: np.ndarray
    ) -> np.ndarray | None:
        """Return the homography (3, 3) from the previous frame to this one, or None if it fails.

        After a failure, the next result includes the missed motion, if the keyframe is in view.

        Args:
            images: (H, W, 3) uint8 by modality, in one reference frame.
            boxes: The vehicles (N, 5) in that frame.
        """
        previous, frame = self._previous, _Frame(images, boxes)
        self._previous = frame
        if previous is None:
            return np.eye(3)
        for keyframe, to_previous in self._iter_keyframes(previous):
            guess = self._last_motion @ to_previous
            matrix, inlier_count = self._match_keyframe(keyframe, frame, guess)
            if matrix is None:
                continue
            self._last_motion = normalise_homography(matrix @ np.linalg.inv(to_previous))
            keyframe.first_inlier_count = keyframe.first_inlier_count or inlier_count
            if inlier_count < _KEYFRAME_INLIER_RATIO * keyframe.first_inlier_count:
                keyframe = _Keyframe(keyframe.modality, frame.get_working_image(keyframe.modality))
                matrix = np.eye(3)
            self._keyframe, self._keyframe_to_previous = keyframe, matrix
            return self._last_motion
        self._last_motion = np.eye(3)
        return None
