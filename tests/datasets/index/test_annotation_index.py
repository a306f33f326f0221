from tests.helpers.datasets import (
    OBJECTS,
    load_source,
    write_data_file,
    write_file,
    write_images,
    write_labels,
)


def test_combined_file_matches_pairs_of_its_subdirectory(tmp_path):
    write_images(tmp_path, ["a/1", "b/1"])
    write_file(tmp_path / "labels" / "notes.json", "{}")
    for flight, object_count in (("a", 1), ("b", 2)):
        write_labels(tmp_path / "labels" / flight, "cvat.xml", {"1": OBJECTS[:object_count]})
    source = load_source(write_data_file(tmp_path))
    assert [len(source.labels(stem)[1]) for stem in ("a/1", "b/1")] == [1, 2]
