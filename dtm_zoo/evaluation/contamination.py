"""Finding test speech that a model heard in training, on which its scores flatter it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus import Utterance
from dtm_zoo.corpus.heard import HEARD, Heard


def count_heard(model: str, source: str, utterances: Sequence[Utterance]) -> int:
    """How many of these utterances of `source` the model trained on, as far as can be told.

    An export lists hashes of its training recordings. Those miss a re-encoded copy, and exports of
    version 0.1 have none, so a source with the name of a training set counts whole.
    """
    name, options = catalog.parse_spec(model)
    hub_options = {key: options[key] for key in catalog.HUB_OPTIONS if key in options}
    bundled = catalog.is_bundled(str(name))
    folder = catalog.find_model(name, (catalog.CONFIG, HEARD), **({} if bundled else hub_options))
    sets = {name for run in catalog.read_info(folder).history for name in run["sets"]}
    if Path(source).absolute().name.partition(".")[0] in sets:
        return len(utterances)
    count = 0
    if heard := Heard.read(folder):
        for utterance in utterances:
            with suppress(InputError):  # Scoring reports the bad file.
                count += heard.has_recording(utterance.read)
    return count
