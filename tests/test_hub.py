import sys

from stand_in_hub import client_environment, handler
from support import SAMPLES, run, serving

ONLINE = """
import sys, pytest, torch
from pathlib import Path
from dtm_zoo import DTMCodec
from dtm_zoo import InputError
from dtm_zoo.codecs.zoo.saving import publish_model, push_model
from dtm_zoo.codecs.zoo.weights import save_weights
from dtm_zoo.datasets import iter_tokens, load_tokens, publish_tokens, tokenize

first, second = (DTMCodec.from_recipe("debug").eval() for _ in range(2))
revision = first.push_to_hub("lab/codec").rpartition("/")[2]
second.push_to_hub("lab/codec")
assert DTMCodec.from_pretrained("lab/codec").space == second.space != first.space
assert DTMCodec.from_pretrained("lab/codec", revision=revision).space == first.space
for name, options in [("lab/absent", {}), ("lab/codec", {"revision": "v9"})]:
    with pytest.raises(InputError, match=name):
        DTMCodec.from_pretrained(name, **options)

first.push_to_hub("lab/open", private=False)
with pytest.raises(InputError, match="is public"):
    second.push_to_hub("lab/open")

for name in ("lab/later", "lab/locked"):
    first.push_to_hub(name)
second.push_to_hub("lab/later", private=False)
with pytest.raises(InputError, match="could not be made public"):
    second.push_to_hub("lab/locked", private=False)

folder = Path("model")
first.save_pretrained(folder)
save_weights({"critic": torch.ones(1)}, folder / "discriminator.safetensors")
card = (folder / "README.md").read_text()
(folder / "README.md").write_text(card.replace("---", "---\\nbase_model: my model", 1))
with pytest.raises(InputError, match="Invalid metadata.*my model"):
    publish_model(folder, "lab/cited")
(folder / "README.md").write_text(card + "\\nPlease cite us.\\n")
publish_model(folder, "lab/cited")
push_model(second.save_pretrained, "lab/cited", private=True, token=None)

assert tokenize(sys.argv[1], "tokens", second).failed == 1
publish_tokens("tokens", "lab/tokens")
(tokens,) = iter_tokens(load_tokens("lab/tokens", codec=second))
assert tokens == second.encode(sys.argv[2])
print(second.space.fingerprint)
"""
OFFLINE = """
from dtm_zoo import load
print(load("lab/codec").space.fingerprint)
"""


def test_models_and_tokens_go_through_the_real_client(tmp_path):
    audio, manifest, repos = SAMPLES / "austen-0880.flac", tmp_path / "list.csv", {}
    manifest.write_text(f"audio\n{audio}\n{tmp_path}/absent.wav\n")
    with serving(handler(repos)) as url:
        env = client_environment(url, tmp_path / "home")
        online = run(sys.executable, "-c", ONLINE, manifest, audio, env=env, cwd=tmp_path)
    offline = run(sys.executable, "-c", OFFLINE, env=env | {"HF_HUB_OFFLINE": "1"})
    assert offline.stdout == online.stdout

    assert {name: repo["private"] for (_, name), repo in repos.items()} == {
        "lab/codec": True,
        "lab/open": False,
        "lab/later": False,
        "lab/locked": True,
        "lab/cited": True,
        "lab/tokens": True,
    }
    assert len(repos["model", "lab/locked"]["commits"]) == 2
    _, before, after = repos["model", "lab/cited"]["commits"].values()
    assert before.keys() - after.keys() == {"discriminator.safetensors"}
    assert b"Please cite us." in after["README.md"]
    assert online.stdout.strip().encode() in after["README.md"]
    assert len(repos["model", "lab/open"]["commits"]) == 2
    *_, files = repos["dataset", "lab/tokens"]["commits"].values()
    assert {name.rpartition(".")[2] for name in files} == {"md", "json", "parquet"}
    for data in files.values():
        assert bytes(tmp_path) not in data
        assert bytes(SAMPLES) not in data
