import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from act.errors import InputError
from act.formats.videos import VideoReader, VideoWriter, iter_frame_pairs
from tests.helpers.videos import draw_index, read_index, write_indexed_video, write_video

av = pytest.importorskip("av")

VARIABLE_RATE_INDICES = [*range(20), *range(20, 60, 7)]
FASTSTART = dict(container_options=dict(movflags="faststart"))
FRAGMENTED = dict(container_options=dict(movflags="frag_keyframe+empty_moov"))


def read_complete_video(path):
    with closing(VideoReader(str(path))) as video:
        frames = list(video.iter_frames())
        video.check_complete()
    return frames


def zero_bytes(content, start=0.4, end=0.55):
    start, end = int(start * len(content)), int(end * len(content))
    return content[:start] + bytes(end - start) + content[end:]


def truncate_bytes(content):
    return content[: len(content) * 3 // 4]


def zero_and_truncate_bytes(content):
    return truncate_bytes(zero_bytes(content))


def add_long_audio(container):
    stream = container.add_stream("pcm_s16le", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.int16), "s16", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    container.mux(stream.encode(frame))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", dict(indices=VARIABLE_RATE_INDICES)),
        ("a.mkv", dict(indices=VARIABLE_RATE_INDICES)),
        ("a.ts", dict(indices=VARIABLE_RATE_INDICES, start=300)),
        ("a.avi", dict(indices=VARIABLE_RATE_INDICES, codec="mjpeg")),
        ("a.avi", {}),
        ("a.mp4", dict(start=300)),
        ("a.mp4", FRAGMENTED),
        ("a.mkv", dict(start=300)),
        ("a.mkv", dict(configure_container=add_long_audio)),
    ],
)
def test_reader_returns_true_timestamps_of_valid_video(tmp_path, name, options):
    frames = read_complete_video(write_indexed_video(tmp_path / name, **options))
    expected = list(options.get("indices", range(60)))
    assert [read_index(frame.image) for frame in frames] == expected
    assert [30 * frame.seconds for frame in frames] == pytest.approx(expected, abs=0.02)
    assert [frame.frame_index for frame in frames] == list(range(len(expected)))


def test_reader_omits_frames_that_edit_list_hides(tmp_path):
    frames = read_complete_video(write_indexed_video(tmp_path / "a.mp4", start=-7))
    assert [read_index(frame.image) for frame in frames] == list(range(7, 60))
    assert (frames[0].frame_index, frames[0].seconds) == (0, 0)


@pytest.mark.parametrize(
    ("name", "options", "corrupt_bytes"),
    [
        ("a.avi", dict(codec="mjpeg"), zero_bytes),
        ("a.avi", dict(codec="mjpeg"), zero_and_truncate_bytes),
        ("a.avi", {}, zero_bytes),
        ("a.mp4", FASTSTART, zero_bytes),
        ("a.mp4", FASTSTART, truncate_bytes),
        ("a.mp4", FRAGMENTED, zero_bytes),
        ("a.mkv", {}, zero_bytes),
        ("a.mkv", {}, truncate_bytes),
        ("a.ts", dict(codec="libx265"), zero_bytes),
    ],
)
@pytest.mark.parametrize("corrupt_modality", ["rgb", "ir"])
def test_lost_frames_are_reported_and_never_paired(
    tmp_path, name, options, corrupt_bytes, corrupt_modality
):
    path = write_indexed_video(tmp_path / name, **options)
    valid_video = VideoReader(str(shutil.copy(path, tmp_path / f"valid_{name}")))
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    video = VideoReader(str(path))
    videos = (video, valid_video) if corrupt_modality == "rgb" else (valid_video, video)
    with closing(video), closing(valid_video):
        pairs = [pair for pair in iter_frame_pairs(*videos) if pair[0] is not None]
    assert 10 < len(pairs) < 60
    for rgb, ir in pairs:
        assert read_index(rgb.image) == read_index(ir.image) == rgb.frame_index == ir.frame_index
    count = "" if options is FRAGMENTED else f"{60 - len(pairs)} (of 60|or more)"
    with pytest.raises(InputError, match=f"{count} frames are lost"):
        video.check_complete()


def test_stride_does_not_hide_truncated_rgb_video(tmp_path):
    path = write_indexed_video(tmp_path / "rgb.mp4", **FASTSTART)
    ir = VideoReader(str(shutil.copy(path, tmp_path / "ir.mp4")))
    path.write_bytes(truncate_bytes(path.read_bytes()))
    with closing(VideoReader(str(path))) as rgb, closing(ir):
        assert len(list(iter_frame_pairs(rgb, ir, stride=30))) == 2
    assert rgb.lost_frame_count > 0


def test_reader_keeps_16_bit_values(tmp_path):
    image = np.arange(7000, 7000 + 30 * 50, dtype=np.uint16).reshape(30, 50)
    (frame,) = read_complete_video(write_video(tmp_path / "a.mkv", [image], 9, "ffv1", "gray16le"))
    np.testing.assert_array_equal(frame.image, image, strict=True)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("colour_range", ["MPEG", "JPEG"])
@pytest.mark.parametrize("matrix", ["ITU601", "ITU709"])
def test_reader_applies_colour_range_and_matrix(tmp_path, pixel_format, colour_range, matrix):
    image = np.full((32, 32, 3), (30, 220, 60), np.uint8)
    options = dict(dst_colorspace=matrix, dst_color_range=colour_range)
    path = write_video(tmp_path / "a.mp4", [image], 30, "libx264", pixel_format, **options)
    np.testing.assert_allclose(read_complete_video(path)[0].image, image, atol=4)


@pytest.mark.parametrize(
    ("degrees", "is_mirrored"), [(90, False), (180, False), (-90, False), (0, True)]
)
def test_reader_applies_display_matrix(tmp_path, degrees, is_mirrored):
    def set_rotation(container):
        container.streams.video[0].set_display_rotation(degrees, is_mirrored)

    path = write_indexed_video(tmp_path / "a.mp4", indices=[3], configure_container=set_rotation)
    image = np.rot90(read_complete_video(path)[0].image, -degrees // 90)
    assert image.shape == (48, 64, 3)
    assert read_index(image[:, ::-1] if is_mirrored else image) == 3


@pytest.mark.parametrize(
    "content",
    [
        "",
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_reader_rejects_empty_file_and_playlists(tmp_path, content):
    write_indexed_video(tmp_path / "other.ts")
    (tmp_path / "a.mp4").write_text(content)
    with pytest.raises(InputError, match="not a video"):
        VideoReader(str(tmp_path / "a.mp4"))


def test_writer_encodes_h264_with_timestamps_and_index_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("concat:a %d.mp4")  # a file name that looks like a protocol and a pattern
    image = np.full((49, 65, 3), (30, 220, 60), np.uint8)
    with closing(VideoWriter(path, 10)) as writer:
        for seconds in (0, 0.1, 0.75, None):
            writer.write(image, seconds)
    frames = read_complete_video(path)
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.1, 0.75, 0.85])
    np.testing.assert_allclose(frames[0].image, image[:48, :64], atol=4)
    with av.open(path.absolute()) as container:
        codec = container.streams.video[0].cctx
        assert (codec.name, codec.pix_fmt, container.duration) == ("h264", "yuv420p", 950_000)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_writer_reports_full_disk_and_removes_partial_file(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with (
            pytest.raises(InputError, match=r"cannot write .*a\.mp4"),
            closing(VideoWriter(tmp_path / "a.mp4", 30)) as writer,
        ):
            for index in range(30):
                writer.write(draw_index(index))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "a.mp4").exists()
