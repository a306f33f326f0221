"""Settings of the Hugging Face client, through which timm and transformers download models."""

from huggingface_hub import constants

_MAX_TIMEOUT_SECONDS = 86_400


def limit_hub_timeouts() -> None:
    """Limit the timeouts that the `HF_HUB_*_TIMEOUT` environment variables set to one day.

    Mirrors ask for values such as 1500000000. httpcore2 2.19 passes them to `poll`, which raises
    `OverflowError` above 2**31 ms, also for a model that is already cached.
    """
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _MAX_TIMEOUT_SECONDS))
