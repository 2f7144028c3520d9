"""The files of a published model. They are asked for by name, since some mirrors list none."""

import contextlib
import os
from pathlib import Path
from unittest import mock

import pytest
from huggingface_hub import errors, hf_hub_download

OPTIONAL = [
    "chat_template.jinja",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
]


@mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", False)
def download(name, *more_files):
    """The folder with its tokenizer, its settings and these files.

    Without them the test is skipped, except in CI, where a skip would go unseen.
    """
    try:
        for file in ("config.json", "tokenizer.json", *more_files):
            folder = Path(hf_hub_download(name, file)).parent
        for file in OPTIONAL:
            with contextlib.suppress(errors.EntryNotFoundError):
                hf_hub_download(name, file)
    except (OSError, errors.HfHubHTTPError) as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} could not be downloaded: {type(error).__name__}")
    return folder
