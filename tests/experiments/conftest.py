import msgspec
import pytest

from act.experiments.records import read_records


@pytest.fixture(scope="session")
def make_record(finished_run):
    """A function that returns the record of `finished_run`, with other fields and metrics."""
    (base,) = read_records(finished_run, [])

    def replace_fields(name, subset="a", settings=base.settings, validation="v", **metrics):
        return msgspec.structs.replace(
            base,
            name=name,
            subset=subset,
            settings=settings,
            validation=validation,
            metrics=msgspec.structs.replace(base.metrics, **metrics),
        )

    return replace_fields
