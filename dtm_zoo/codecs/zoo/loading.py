"""Any codec of the zoo, by name."""

import os
from typing import Any

from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.codecs.zoo import catalog


def load(model: str | os.PathLike[str] = catalog.DEFAULT_MODEL, **options: Any) -> Codec:
    """Load a name from `list_models()`, a folder or a Hub id.

    Options may also follow the name, as on the command line: `mimi-merge:selector=ple,codebooks=1`.
    """
    model, named = catalog.parse_spec(model)
    options = named | options
    hub_options = {key: options.pop(key) for key in catalog.HUB_OPTIONS if key in options}
    bundled = isinstance(model, str) and catalog.is_bundled(model)
    folder = catalog.find_model(model, **({} if bundled else hub_options))
    unused = hub_options if bundled else {}
    if isinstance(catalog.read_info(folder), catalog.MergingInfo):
        from dtm_zoo.codecs.merging.codec import MergingCodec

        revision = hub_options.pop("revision", None)
        if bundled and revision:  # Nothing else is downloaded, so it is the backbone's.
            options["revision"] = revision
        return MergingCodec.from_folder(folder, hub_options, **options)
    selection = {key: options.pop(key) for key in list(options) if key not in ("device", "dtype")}
    codec = DTMCodec.from_pretrained(model if bundled else folder, **options, **unused)
    codec.use_selection(**selection)
    return codec
