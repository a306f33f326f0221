"""Generated video files."""

from fractions import Fraction

import numpy as np

_INPUT_FORMATS = {("uint8", 3): "rgb24", ("uint16", 2): "gray16le"}


def write_video(
    path,
    images,
    fps=30,
    codec="mjpeg",
    pixel_format="yuvj420p",
    timestamps=None,
    configure_container=lambda container: None,
    container_options=None,
    **colour_options,
):
    """Encode `images` with a keyframe every 10 frames, and return `path`.

    `timestamps` are in frame intervals. `colour_options` go to PyAV's `reformat`.
    """
    import av

    images = list(images)
    with av.open(str(path), "w", container_options=container_options) as container:
        options = {"g": "10"} | ({"x265-params": "log-level=none"} if codec == "libx265" else {})
        stream = container.add_stream(codec, fps, options)
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.cctx.pix_fmt = pixel_format
        frames = [
            av.VideoFrame.from_ndarray(
                image, _INPUT_FORMATS[image.dtype.name, image.ndim]
            ).reformat(format=pixel_format, **colour_options)
            for image in images
        ]
        if colour_options:
            stream.cctx.colorspace = frames[0].colorspace
            stream.cctx.color_range = frames[0].color_range
        configure_container(container)
        for frame, timestamp in zip(frames, timestamps or range(len(frames)), strict=True):
            frame.pts, frame.time_base = timestamp, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def draw_index(index):
    """Return a noisy image whose top rows encode `index` in 8 cells."""
    image = np.random.default_rng(index).integers(100, 156, (48, 64, 3), np.uint8)
    image[:16] = np.repeat(255 * (index >> np.arange(8) & 1), 8)[:, None]
    return image


def read_index(image):
    return int((image[8, 4::8, 1] > 127) @ (1 << np.arange(8)))


def write_indexed_video(path, codec="libx264", indices=range(60), start=0, **options):
    """Write a video at 30 frames per second, whose frames show their timestamps after `start`."""
    pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    timestamps = [start + index for index in indices]
    images = map(draw_index, indices)
    return write_video(path, images, 30, codec, pixel_format, timestamps, **options)
