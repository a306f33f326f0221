import base64

import cv2
import lxml.html
import numpy as np
import pytest

from act.mapping.map_writer import MapWriter
from act.mapping.options import MapOptions
from act.reporting.report_writer import ReportWriter
from act.structures.flight_records import CountRow, FlightSummary, TrackRecord
from tests.helpers.surveys import (
    Camera,
    build_record,
    build_view,
    iter_survey_records,
    write_still,
)

MARKUP = '<img src="x">&{{ 1 }}\'</title></style>'


def write_report(directory, records, tracks=(), summary=None, class_names=("car", "van")):
    """Return the parsed report of `records`."""
    map_writer = MapWriter(directory, class_names, MapOptions())
    writers = map_writer, ReportWriter(directory, class_names, map_writer.flight_map)
    for writer in writers:
        for record in records:
            writer.write_frame(record)
        writer.write_tracks("video", tracks)
        writer.close(summary or FlightSummary())
    return lxml.html.fromstring((directory / "report.html").read_text("utf-8"))


def read_rows(table):
    return [[cell.text_content() for cell in row] for row in table.findall("tbody/tr")]


def parse_points(element):
    return np.array([point.split(",") for point in element.get("points").split()], float)


def test_survey_shows_each_vehicle_once_and_to_scale(tmp_path):
    vehicles = np.array([(0, 0, 4, 2, 0), (20, 10, 4, 2, 0)])
    survey = iter_survey_records(tmp_path, vehicles, [Camera(), Camera(east=15)])
    page = write_report(tmp_path, [record for record, _ in survey])
    rows = read_rows(page.find(".//table"))
    assert [row[:3] for row in rows] == [["car", "2", "100%"], ["van", "0", "0%"]]
    assert len(page.findall(".//img")) == 2
    (scale_bar,) = page.find_class("scale")
    scale = float(scale_bar.get("d").split()[6]) / float(scale_bar.getnext().text.split()[0])
    first, second = (parse_points(polygon).mean(0) for polygon in page.iter("polygon"))
    assert (second - first) / scale == pytest.approx((20, -10), abs=0.05)  # north is up
    path = parse_points(page.find(".//polyline"))
    assert (path - first).ravel() / scale == pytest.approx([0, 0, 15, 0], abs=0.05)


def test_names_stay_text_and_nothing_is_requested(tmp_path):
    view = build_view(write_still(tmp_path / "a.jpg", Camera()))
    records = [build_record(MARKUP + "\udcff", view, [(320, 256, 34, 14, 0)])]
    summary = FlightSummary(counts=[CountRow(MARKUP, MARKUP, "left_to_right", MARKUP, 3)])
    page = write_report(tmp_path, records, summary=summary, class_names=[MARKUP])
    totals, regions = page.iter("table")
    assert read_rows(totals)[0][0] == MARKUP
    assert read_rows(regions) == [[MARKUP, MARKUP, "left to right", "3", "3"]]
    assert [image.get("alt") for image in page.iter("img")] == [MARKUP]
    assert all(url.startswith(("data:", "#")) for _, _, url, _ in page.iterlinks())
    assert not page.findall(".//script") and str(tmp_path) not in page.text_content()


def test_occupancy_of_all_classes_is_not_the_sum_of_their_maxima(tmp_path):
    rows = ("max_occupancy", "car", 4), ("max_occupancy", "van", 2), ("max_total_occupancy", "", 5)
    summary = FlightSummary(counts=[CountRow("video", "park", *row) for row in rows])
    page = write_report(tmp_path, [build_record("video", build_view(None, 0), [], [])], (), summary)
    _, regions = page.iter("table")
    assert read_rows(regions) == [["video", "park", "most at one time", "4", "2", "5"]]


def test_track_has_its_best_crop_under_its_final_class(tmp_path):
    records = []
    for index, (score, level) in enumerate([(0.5, 60), (0.9, 180), (0.7, 120)]):
        image = np.zeros((512, 640, 3), np.uint8)
        image[90:110, 180:220, 0] = level
        boxes = [(200, 100, 40, 20, 0), (400, 300, 40, 20, 0)]
        view = build_view(None, index, image)
        records.append(build_record("video", view, boxes, [1, 2], scores=[score, 0.99]))
    tracks = [
        TrackRecord(1, 1, 0.7, 3, 0, 2, 0, 2, True),
        TrackRecord(2, 0, 1, 3, 0, 2, 0, 2, False),
    ]
    page = write_report(tmp_path, records, tracks)
    (element,) = page.iter("img")
    content = base64.b64decode(element.get("src").partition(",")[2])
    crop = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert element.get("alt") == "van" and not page.findall(".//svg")
    assert crop[64, 64].tolist() == pytest.approx((180, 0, 0), abs=8)


def test_many_detections_keep_the_highest_scores_and_the_rare_class(tmp_path):
    view = build_view(None)
    scores = np.random.default_rng(0).permutation(np.repeat(np.arange(30, 90), 12)) / 100
    records = [
        build_record(f"{index}", view, [(320, 256, 20, 10, 0)] * 60, scores=row)
        for index, row in enumerate(scores.reshape(-1, 60))
    ]
    records.append(build_record("last", view, [(320, 256, 20, 10, 0)], classes=[1], scores=[0.2]))
    page = write_report(tmp_path, records)
    captions = [caption.findtext("b") for caption in page.iter("figcaption")]
    assert captions == ["Score 89%"] * 12 + ["Score 20%"]
    assert page.findtext(".//dt") == "Detections"  # as stills without a position are not merged
