"""A tokenizer's files, from a folder or from the Hugging Face hub."""

import functools
import os
import re

from ....infra import storage
from ....infra.errors import InputError

MAIN = "tokenizer.json"
# The files of chat templates, with their names. `apply_chat_template` chooses no other name by itself.
TEMPLATE_FILES = {
    "chat_template.jinja": "default",
    "additional_chat_templates/default.jinja": "default",
    "additional_chat_templates/tool_use.jinja": "tool_use",
}
_BESIDE = ("tokenizer_config.json", "special_tokens_map.json", "config.json", *TEMPLATE_FILES)
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_CONVERT = "Make one with transformers: AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."


def fetch(name: str) -> dict[str, bytes]:
    """The content of each of its files, by name. A name that is both a path and a hub name is the path."""
    place = storage.absolute(name)
    if storage.info(place):
        folder, _, file = place.rpartition("/")
        # The settings beside a file of another name may well be another tokenizer's.
        uris = _in_folder(folder) if file == MAIN else {MAIN: place}
    elif storage.is_folder(place):
        if MAIN not in (uris := _in_folder(place)):
            raise InputError(f"tokenize.tokenizer: {place} holds no {MAIN}. {_CONVERT}")
    elif _HUB_NAME.fullmatch(name) and not name.endswith(".json"):
        uris = _download(name)
    else:
        raise InputError(
            f"tokenize.tokenizer: {place} does not exist. Give a hub name, a {MAIN} or its folder."
        )
    return {file: storage.read_bytes(uri) for file, uri in uris.items()}


def _in_folder(folder: str) -> dict[str, str]:
    return {file: uri for file in (MAIN, *_BESIDE) if storage.info(uri := storage.join(folder, file))}


@functools.cache
def _download(name: str) -> dict[str, str]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        paths = {MAIN: hf_hub_download(name, MAIN)}
    except Exception as error:  # The client also raises the errors of whichever HTTP library it uses.
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        raise InputError(
            f"tokenize.tokenizer: {name!r} is no path here, and the hub gave no {MAIN} for it "
            f"({cause[:300]}). Check the name and the network, and set HF_TOKEN for a gated model."
        ) from None
    commit = os.path.basename(os.path.dirname(paths[MAIN]))
    for file in _BESIDE:
        try:
            paths[file] = hf_hub_download(name, file, revision=commit)
        except Exception as error:
            # The client reports a busy hub as a missing file, which would change the EOS or the chat form.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", 0)
            if not isinstance(error, EntryNotFoundError) or status == 429 or status >= 500:
                raise InputError(
                    f"tokenize.tokenizer: fetching {file} of {name} failed ({error.__cause__ or error}). "
                    "Try again later, or give a folder."
                ) from None
    return paths
