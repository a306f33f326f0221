import struct
import warnings
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from act.calibration.preprocessing import ThermalScaling
from act.errors import CorruptImageError, InputError
from act.formats.images import CORRUPT_IMAGE_MESSAGE, probe_image, read_image, write_image
from tests.helpers.datasets import write_file

# 32×16 pixels: red on the left, and blue on the right.
RED_BLUE_IMAGE = Image.fromarray(
    np.repeat([[(250, 0, 0), (0, 0, 250)]], 16, 0).repeat(16, 1).astype(np.uint8)
)
NOISE = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)


def assert_probed_size(path, expected):
    assert probe_image(str(path), decode=False).size == expected
    assert probe_image(str(path), decode=True).size == expected


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("图像 é.JPG", mode) for mode in ("RGB", "L", "CMYK")),
        *(("a.png", mode) for mode in ("RGB", "RGBA", "P", "L", "LA")),
        *(("a.TIFF", mode) for mode in ("RGB", "RGBA", "P", "L")),
        ("a.bmp", "RGB"),
    ],
)
def test_read_image_matches_pillow(tmp_path, name, mode):
    path = tmp_path / name
    RED_BLUE_IMAGE.convert(mode).save(path)
    actual = read_image(path)
    expected = np.asarray(Image.open(path).convert("RGB"))
    assert actual.dtype == np.uint8
    assert np.abs(actual - expected.astype(int)).max() <= 2
    assert_probed_size(path, (32, 16))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_read_image_applies_exif_rotation(tmp_path, name):
    path = tmp_path / name
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # 90° clockwise, which moves the left edge to the top
    RED_BLUE_IMAGE.save(path, exif=exif)
    image = read_image(path)
    assert image.shape == (32, 16, 3)
    assert image[2, 8, 0] > 200
    assert image[29, 8, 2] > 200
    assert_probed_size(path, (16, 32))


def test_read_image_returns_first_image_of_mpo_file(tmp_path):
    path = tmp_path / "a.JPG"
    RED_BLUE_IMAGE.save(path, "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    write_file(path, path.read_bytes() + b"raw thermal values")
    assert read_image(path)[8, 2, 0] > 200
    assert probe_image(str(path), decode=False).size == (32, 16)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("a.png", "uint16"),
        *(("a.tif", dtype) for dtype in ("uint16", "int16", "int32", "float32", "float64")),
        *(("a.tif", dtype) for dtype in ("uint32", "int64", "uint64", "float16")),
    ],
)
def test_read_image_preserves_high_bit_depth_values(tmp_path, name, dtype):
    path = tmp_path / name
    values = 1000 + np.arange(256).reshape(16, 16)
    write = write_file if path.suffix == ".png" else tifffile.imwrite
    write(path, values.astype(dtype))
    assert read_image(path).tolist() == values.tolist()
    assert ThermalScaling()(read_image(path))[..., 1].tolist() == (values - 1000).tolist()
    assert probe_image(str(path), decode=True).size == (16, 16)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.7])
def test_truncated_image_is_reported_as_corrupt(tmp_path, name, kept_fraction):
    content = write_file(tmp_path / name, NOISE).read_bytes()
    path = write_file(tmp_path / name, content[: int(kept_fraction * len(content))])
    assert probe_image(str(path), decode=False).error == CORRUPT_IMAGE_MESSAGE
    with pytest.raises(CorruptImageError, match=name):
        read_image(path)


@pytest.mark.parametrize("side_length", [13_000, 60_000])
def test_read_image_rejects_oversized_image_from_header(tmp_path, side_length):
    content = write_file(tmp_path / "a.png", NOISE).read_bytes()
    header = b"IHDR" + struct.pack(">II", side_length, side_length) + content[24:29]
    checksum = struct.pack(">I", zlib.crc32(header))
    path = write_file(tmp_path / "a.png", content[:12] + header + checksum + content[33:])
    with pytest.raises(InputError, match="160 million pixels"):
        read_image(path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_planar_tiff_equals_interleaved_tiff(tmp_path, orientation):
    image = NOISE[:40].astype(np.uint16) * 257
    options = dict(photometric="rgb", extratags=[(ExifTags.Base.Orientation, "H", 1, orientation)])
    tifffile.imwrite(tmp_path / "a.tif", image, **options)
    tifffile.imwrite(tmp_path / "b.tif", image.transpose(2, 0, 1), planarconfig=2, **options)
    np.testing.assert_array_equal(read_image(tmp_path / "b.tif"), read_image(tmp_path / "a.tif"))


JPEG_OPTIONS = [{}, dict(optimize=True), dict(restart_marker_rows=1), dict(progressive=True)]


def write_flat_and_noisy_jpeg(path, options):
    """Write a JPEG file whose flat half, with optimised tables, encodes as a run of zero bytes."""
    image = np.full((512, 512, 3), 128, np.uint8)
    image[-64:] = np.tile(NOISE, (1, 8, 1)) // 4
    Image.fromarray(image).save(path, **options)
    return path.read_bytes()


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("replacement", [b"", bytes(2000), b"\xff" * 2000], ids=["cut", "00", "ff"])
def test_jpeg_with_corrupt_scan_is_reported(tmp_path, options, replacement):
    content = write_flat_and_noisy_jpeg(tmp_path / "a.jpg", options)
    path = write_file(tmp_path / "a.jpg", content[:-3000] + replacement + content[-1000:])
    assert probe_image(str(path), decode=True).error == CORRUPT_IMAGE_MESSAGE
    with pytest.raises(CorruptImageError, match=r"a\.jpg"):
        read_image(path)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("padding", [b"", b"padding", bytes(500), b"\xff" * 500], ids=len)
def test_valid_jpeg_with_padded_scan_is_read(tmp_path, options, padding):
    content = write_flat_and_noisy_jpeg(tmp_path / "a.jpg", options)
    path = write_file(tmp_path / "b.jpg", content[:-2] + padding + content[-2:])
    np.testing.assert_array_equal(read_image(path), cv2.imread(str(tmp_path / "a.jpg"))[..., ::-1])


def test_write_image_downscales_to_jpeg_limit(tmp_path):
    write_image(tmp_path / "a.jpg", np.zeros((4, 131_000, 3), np.uint8))
    assert read_image(tmp_path / "a.jpg").shape == (2, 65_500, 3)


def test_reading_header_leaves_warning_filters_unchanged(tmp_path, monkeypatch):
    path = write_file(tmp_path / "a.png", NOISE)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1)
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        assert read_image(path).shape == NOISE.shape


def test_grey_tiff_with_alpha_keeps_16_bits(tmp_path):
    image = NOISE[..., :2].astype(np.uint16) + 7000
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="minisblack", extrasamples=[2])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), image[..., 0])


@pytest.mark.parametrize(
    ("dtype", "no_data_value"), [("uint16", 30_000), ("int16", -99), ("float32", 0.1)]
)
def test_tiff_no_data_value_does_not_reduce_contrast(tmp_path, dtype, no_data_value):
    scene = 1000 + np.arange(256).reshape(16, 16)
    image = np.vstack([np.full((2, 16), no_data_value), scene]).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", image, extratags=[(42113, "s", 0, str(no_data_value))])
    levels = ThermalScaling()(read_image(tmp_path / "a.tif"))[..., 0]
    assert levels.tolist() == [[0] * 16] * 2 + (scene - 1000).tolist()


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate"])
def test_8_bit_tiff_with_corrupt_strip_is_reported(tmp_path, compression):
    path = tmp_path / "a.tif"
    Image.fromarray(NOISE // 16).save(path, compression=compression)
    np.testing.assert_array_equal(read_image(path), NOISE // 16)
    content = path.read_bytes()
    write_file(path, content[:1000] + bytes(512) + content[1512:])
    assert probe_image(str(path), decode=True).error == CORRUPT_IMAGE_MESSAGE


def test_read_image_decodes_lzma_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", NOISE, compression="lzma")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), NOISE)


def test_multispectral_tiff_error_names_band_count(tmp_path):
    image = np.zeros((8, 8, 6), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="minisblack", planarconfig="contig")
    assert "has 6 bands" in probe_image(str(tmp_path / "a.tif"), decode=False).error


@pytest.mark.parametrize("compression", [None, "lzma"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_min_is_white_tiff_is_inverted(tmp_path, dtype, compression):
    image = NOISE[..., 0].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", ~image, photometric="miniswhite", compression=compression)
    assert np.array_equal(np.atleast_3d(read_image(tmp_path / "a.tif"))[..., 0], image)
