"""Any codec of the zoo, by name."""

import os
from typing import Any

from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.codecs.zoo import catalog


def load(model: str | os.PathLike[str] = catalog.DEFAULT_MODEL, **options: Any) -> Codec:
    """Load any codec.

    Args:
        model: A name from `list_models()`, a folder or a Hub id. Options may follow it, as on
            the command line: `mimi-merge:selector=ple,codebooks=1`.
        options: `device` and `dtype`; for the Hub, `revision`, `token`, `cache_dir` and
            `local_files_only`; and the family's own, such as `token_rate` or `codebooks`.

    Returns:
        A codec that is ready to encode and decode.

    Raises:
        InputError: If the model is missing or damaged, or an option is unknown.

    Example:
        >>> load("vfr-ple-small", token_rate=40).encode("speech.flac")
    """
    model, named = catalog.parse_spec(model)
    # Commands always pass a device and dtype, so one that is named for this model alone wins.
    options = named | options | {key: named[key] for key in ("device", "dtype") if key in named}
    hub_options = {key: options.pop(key) for key in catalog.HUB_OPTIONS if key in options}
    bundled = isinstance(model, str) and catalog.is_bundled(model)
    # A bundled model is not downloaded, so its revision can only be its backbone's.
    revision = {"revision": hub_options.pop("revision")} if "revision" in hub_options else {}
    folder = catalog.find_model(model, **hub_options, **({} if bundled else revision))
    options |= revision if bundled and revision.get("revision") else {}
    if isinstance(catalog.read_info(folder), catalog.ModelInfo):
        return DTMCodec.from_pretrained(folder, **options)
    from dtm_zoo.codecs.merging.codec import MergingCodec

    return MergingCodec.from_folder(folder, hub_options, **options)
