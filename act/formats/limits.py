"""The size limits of input files. `docs/data.md` states them."""

MAX_IMAGE_PIXELS = 160_000_000
MAX_TEXT_BYTES = 64 * 2**20  # text labels and name lists
MAX_TREE_BYTES = 256 * 2**20  # XML and JSON files, which may annotate a whole data set
MAX_ARCHIVE_BYTES = 2**30  # of the unpacked label files of a ZIP archive
MAX_DATA_FILE_BYTES = 2**20
MAX_BOXES_PER_IMAGE = 100_000
