"""Run a file of `act export` with only NumPy, OpenCV and ONNX Runtime.

    python examples/onnx_runtime.py MODEL.onnx RGB_IMAGE IR_IMAGE

The images are 8-bit, and have the shape that the model was exported for. They show the same view,
or else have the sizes of one of the model's calibrations. Each detection is printed as
`x1 y1 x2 y2 x3 y3 x4 y4 class score`, in pixels of the IR image.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
import onnxruntime

PADDING_COLOUR = 124, 116, 104
DEFAULT_SCORE_THRESHOLD = 0.3


def warp_to_ir_frame(rgb, ir, calibration):
    """Return both images in the IR image's pixels, filled where the RGB camera sees nothing."""
    # Pixel centres are complex numbers, relative to the image's centre and half its diagonal.
    centre = complex(*calibration["ir_size"]) / 2
    y, x = np.indices(ir.shape[:2]) + 0.5
    z = (x + 1j * y - centre) / abs(centre)
    k1, k2, p1, p2 = [*calibration.get("distortion", []), 0, 0, 0, 0][:4]
    r2, p = abs(z) ** 2, complex(p2, p1)
    z = z * (1 + k1 * r2 + k2 * r2**2 + 2 * (z * p.conjugate()).real) + p * r2
    z = z * abs(centre) + centre
    points = cv2.perspectiveTransform(
        np.dstack([z.real, z.imag]), np.linalg.inv(calibration["matrix"])
    )
    points /= calibration["rgb_size"]
    is_outside = ((points < 0) | (points > 1)).any(2, keepdims=True)
    # Area averaging to the IR image's scale prevents aliasing.
    if (scale := np.linalg.norm(np.array(calibration["matrix"])[:2, 0])) < 0.75:
        size = [round(scale * length) for length in calibration["rgb_size"]]
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    points = np.float32(points * rgb.shape[1::-1] - 0.5)
    rgb = cv2.remap(rgb, points, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    return [np.where(is_outside, np.uint8(PADDING_COLOUR), image) for image in (rgb, ir)]


model_path, *image_paths = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path)
metadata = json.loads(session.get_modelmeta().custom_metadata_map["act"])
images = [cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB) for path in image_paths]
if calibrations := metadata["preparation"]["calibrations"]:
    sizes = [list(image.shape[1::-1]) for image in images]
    fitting = [item for item in calibrations if [item["rgb_size"], item["ir_size"]] == sizes]
    if len(fitting) != 1:
        sys.exit(f"The model has {len(fitting)} calibrations for sizes {sizes}: use `act predict`.")
    images = warp_to_ir_frame(*images, fitting[0])

# Resize each image to fit the graph's input, and pad it at the right and the bottom.
inputs = {}
for graph_input, image in zip(session.get_inputs(), images, strict=True):  # rgb, then ir
    height, width = graph_input.shape[2:]
    scale = min(width / image.shape[1], height / image.shape[0])
    interpolation = cv2.INTER_AREA if scale < 0.75 else cv2.INTER_LINEAR
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)
    image = image[:height, :width]
    padded = np.full((height, width, 3), PADDING_COLOUR, np.float32)
    padded[: image.shape[0], : image.shape[1]] = image
    inputs[graph_input.name] = padded.transpose(2, 0, 1)[None]

threshold = metadata["threshold"] or DEFAULT_SCORE_THRESHOLD
if session.get_overridable_initializers():  # ACT+ then refines only what can reach the threshold
    inputs["score_threshold"] = np.array(threshold, np.float32)
(boxes,), (scores,) = session.run(["boxes", "scores"], inputs)
# OpenCV's rotated rectangles have their angle in degrees.
boxes = boxes.astype(float) * (1 / scale, 1 / scale, 1 / scale, 1 / scale, 180 / np.pi)
for class_index, class_name in enumerate(metadata["classes"]):
    is_candidate = (scores.argmax(1) == class_index) & (scores[:, class_index] >= threshold)
    class_scores = scores[is_candidate, class_index]
    rectangles = [((x, y), (w, h), degrees) for x, y, w, h, degrees in boxes[is_candidate]]
    for index in cv2.dnn.NMSBoxesRotated(rectangles, class_scores, 0, metadata["nms_iou"]):
        corners = cv2.boxPoints(rectangles[index]).ravel()
        print(*(f"{value:.2f}" for value in corners), class_name, f"{class_scores[index]:.6f}")
