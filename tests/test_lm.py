"""The language-model kit, with real and tiny `transformers` models."""

import logging
import re
import runpy

import pytest
import torch
import transformers
from support import RATE, ROOT, SAMPLES

from dtm_zoo import InputError, Tokens, Vocabulary, load
from dtm_zoo.audio import read_audio
from dtm_zoo.datasets import iter_tokens, load_tokens, tokenize
from dtm_zoo.lm import (
    PackedCollator,
    SpeechLogitsProcessor,
    SpeechStreamer,
    build_prompt,
    build_sequences,
    extend_embeddings,
    extend_tokenizer,
    pack,
)
from dtm_zoo.tokens.space import TokenSpace


def extended(folder, codec, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    vocabulary = extend_tokenizer(tokenizer, codec, **options)
    extend_embeddings(model, vocabulary, codec)
    model.generation_config.pad_token_id = tokenizer.eos_token_id
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    return model, vocabulary


def tiny(family, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, **{"vocab_size": 50} | sizes | options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(scope="module")
def kit(tiny_qwen, codec):
    return extended(tiny_qwen, codec)


@pytest.fixture(scope="module")
def residual_codec(tiny_mimi):
    return load("mimi-merge", weights=str(tiny_mimi), codebooks=3)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, codec):
    folder = tmp_path_factory.mktemp("lm") / "tokens"
    tokenize(SAMPLES / "samples.tsv", folder, codec)
    return load_tokens(folder)


def test_the_tokenizer_reads_speech_as_the_vocabulary_writes_it(kit, dataset):
    vocabulary, tokens = kit[1], next(iter_tokens(dataset))
    ids = vocabulary.tokenizer.encode(f"he was<|dtm_start|>{vocabulary.to_text(tokens)}<|dtm_end|>")
    assert vocabulary.find_speech(ids) == [tokens]
    assert vocabulary.tokenizer.decode(ids, skip_special_tokens=True) == "he was"


def test_a_saved_model_keeps_what_it_learned_and_refuses_another_codec(
    tiny_qwen, fixed_codec, codec, tmp_path
):
    model, vocabulary = extended(tiny_qwen, fixed_codec)
    model.get_input_embeddings().weight.data += 1
    model.save_pretrained(tmp_path)
    vocabulary.tokenizer.save_pretrained(tmp_path)
    again, reopened = extended(tmp_path, fixed_codec)
    assert (reopened.offset, reopened.end_id) == (vocabulary.offset, vocabulary.end_id)
    assert torch.equal(again.get_input_embeddings().weight, model.get_input_embeddings().weight)
    with pytest.raises(InputError, match=f"has .*{fixed_codec.space.fingerprint}.*vfr-ple-small"):
        extend_tokenizer(reopened.tokenizer, codec)
    with pytest.raises(InputError, match="the model was extended for"):
        extend_embeddings(again, extended(tiny_qwen, fixed_codec, max_duration=3)[1], fixed_codec)


def test_near_codes_get_near_rows_and_text_rows_stay(kit, tiny_qwen, codec):
    (model, vocabulary), size = kit, codec.space.codebook_size
    before = transformers.AutoModelForCausalLM.from_pretrained(tiny_qwen)
    distances = torch.pdist(codec.code_vectors()[:100])
    for table in ("get_input_embeddings", "get_output_embeddings"):
        rows = getattr(model, table)().weight.detach()
        assert torch.equal(rows[: vocabulary.offset], getattr(before, table)().weight)
        short, long = (rows[vocabulary.offset + fold * size :][:100] for fold in (0, 3))
        assert torch.corrcoef(torch.stack([distances, torch.pdist(long)]))[0, 1] > 0.8
        assert 0 < (short - long).norm(dim=1).mean() < torch.pdist(short).mean()


def test_a_padded_table_a_bias_and_later_codebooks(tiny_qwen, residual_codec):
    model = tiny("phi", vocab_size=4000, intermediate_size=16)
    model.lm_head.bias.data.fill_(-3)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_qwen)
    vocabulary = extend_tokenizer(tokenizer, residual_codec)
    extend_embeddings(model, vocabulary, residual_codec)
    assert model.lm_head.bias.tolist() == [-3] * 4000
    codes = torch.zeros(64, 3, dtype=torch.long)
    codes[:, 2] = torch.arange(64)
    vectors = residual_codec.embed(Tokens(codes, [1] * 64, space=residual_codec.space))
    rows = model.lm_head.weight.detach()[vocabulary.groups[2]]
    assert torch.corrcoef(torch.stack([torch.pdist(vectors), torch.pdist(rows)]))[0, 1] > 0.7
    scores = SpeechLogitsProcessor(vocabulary)(torch.tensor([[5]]), torch.zeros(1, 4000))
    allowed = scores[0].isfinite().nonzero()[:, 0].tolist()
    assert allowed == [*range(vocabulary.offset), vocabulary.start_id]


def test_each_task_learns_its_answer_after_its_prompt(kit, dataset):
    vocabulary, text = kit[1], "say <|dtm_end|> and <|endoftext|>"
    tokenizer, tokens = vocabulary.tokenizer, next(iter_tokens(dataset))
    one = dataset.select([0]).map(lambda _: {"text": text})
    speech = [*vocabulary.to_ids(tokens, exact_length=False), vocabulary.end_id]
    prompts = {"asr": {"tokens": tokens}, "tts": {"text": text}, "continuation": {}}
    rows = build_sequences(one, vocabulary)
    assert list(rows["task"]) == [*prompts]
    for row in rows:
        prompt = build_prompt(vocabulary, row["task"], **prompts[row["task"]])
        *answer, eos = row["input_ids"][len(prompt) :]
        assert row["input_ids"] == [*prompt, *answer, tokenizer.eos_token_id]
        assert row["labels"] == [-100] * len(prompt) + [*answer, eos]
        assert row["input_ids"].count(vocabulary.end_id) == row["input_ids"].count(eos) == 1
        assert tokenizer.decode(answer) == text if row["task"] == "asr" else answer == speech


def test_a_tokenizer_that_starts_with_bos_still_does(tiny_qwen, fixed_codec):
    options = {"bos_token": "<s>", "add_bos_token": True}
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_qwen, **options)
    prompt = build_prompt(extend_tokenizer(tokenizer, fixed_codec), "continuation")
    assert tokenizer.decode(prompt) == "<s><|dtm_continuation|><|dtm_start|>"


def test_long_speech_is_cut_between_tokens_or_counted(kit, dataset, fixed_codec, tiny_qwen, caplog):
    vocabulary = kit[1]
    rows = build_sequences(dataset.select([0]), vocabulary, "continuation", max_length=9)
    assert max(map(len, rows["input_ids"])) == 9
    assert [vocabulary.end_id in ids for ids in rows["input_ids"]].index(True) == len(rows) - 1
    first, *others = (vocabulary.find_speech(ids)[0] for ids in rows["input_ids"])
    whole = next(iter_tokens(dataset))
    assert sum(others, first) == Tokens(whole.codes, whole.durations, space=whole.space)
    with pytest.raises(InputError, match="no sequence for asr: all 5"):
        build_sequences(dataset, vocabulary, "asr", max_length=9)
    with pytest.raises(InputError, match="made by vfr-ple-small"):
        build_sequences(dataset, extended(tiny_qwen, fixed_codec)[1])
    partly = dataset.map(lambda row, i: {"text": None if i else row["text"]}, with_indices=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger("dtm_zoo.lm"), "handlers", [caplog.handler])
        assert len(build_sequences(partly, vocabulary, "tts")) == 1
    assert "left out of tts: 4 of 5" in caplog.text


def test_packing_loses_nothing(kit, dataset):
    sequences = build_sequences(dataset, kit[1], max_length=512)
    rows, found = pack(sequences, 1024), []
    for row in rows.with_format("torch"):
        starts = (row["position_ids"] == 0).nonzero()[1:, 0]
        parts = [row[name].tensor_split(starts) for name in ("input_ids", "labels")]
        found += [(ids.tolist(), labels.tolist()) for ids, labels in zip(*parts, strict=True)]
    assert sorted(found) == sorted(zip(sequences["input_ids"], sequences["labels"], strict=True))
    assert max(map(len, rows["input_ids"])) <= 1024
    assert len(rows) <= sum(len(ids) for ids, _ in found) // 1024 + 2
    with pytest.raises(InputError, match="max_length=100"):
        pack(sequences, 100)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {}),
        ("llama", {"intermediate_size": 16, "attn_implementation": "eager"}),
        ("mistral", {"intermediate_size": 16, "num_key_value_heads": 1, "sliding_window": 3}),
    ],
)
def test_packed_sequences_have_the_loss_that_they_have_alone(family, options, dataset):
    model = tiny(family, initializer_range=0.5, **options).train()
    collator = PackedCollator(model)
    assert model.training
    alone = [torch.randint(50, (1, size)) for size in (9, 6, 5, 2, 2)]
    lists = [ids[0].tolist() for ids in alone]
    rows = pack(type(dataset).from_dict({"input_ids": lists, "labels": lists}), 13)
    assert len(rows) == 2
    total = sum(model.eval()(ids, labels=ids).loss * (ids.shape[1] - 1) for ids in alone)
    torch.testing.assert_close(model(**collator(list(rows))).loss, total / 19)


@pytest.mark.parametrize("family", ["bloom", "mamba"])
def test_a_model_that_cannot_keep_sequences_apart_is_refused(family):
    with pytest.raises(InputError, match="would let one packed sequence see another"):
        PackedCollator(tiny(family))


@pytest.mark.parametrize("layout", ["interleaved", "fused"])
@pytest.mark.parametrize("kind", ["fixed_codec", "residual_codec"])
def test_every_sample_decodes(kind, layout, tiny_qwen, request):
    codec = request.getfixturevalue(kind)
    model, vocabulary = extended(tiny_qwen, codec, layout=layout)
    vocabulary.tokenizer.pad_token = vocabulary.tokenizer.eos_token
    prompts = [build_prompt(vocabulary, "tts", text=text) for text in ("he", "he was not an")]
    batch = vocabulary.tokenizer.pad(
        {"input_ids": prompts}, padding_side="left", return_tensors="pt"
    )
    searches = [
        {"do_sample": True, "num_return_sequences": 8, "top_k": 0},
        {"num_beams": 3, "num_return_sequences": 3},
        {"num_beams": 3, "num_return_sequences": 3, "do_sample": True},
        {"suppress_tokens": [*vocabulary.code_ids], "no_repeat_ngram_size": 1},
    ]
    torch.manual_seed(0)
    for limit, search in enumerate(searches, batch.input_ids.shape[1] + 9):
        processors = [SpeechLogitsProcessor(vocabulary, limit)]
        for row in model.generate(**batch, max_length=limit, logits_processor=processors, **search):
            new = [*row[batch.input_ids.shape[1] :].tolist(), vocabulary.end_id]
            tokens = vocabulary.from_ids(new[: new.index(vocabulary.end_id)])
            assert vocabulary.find_speech(row)[0] == tokens
    assert len(codec.decode(tokens)) == tokens.num_samples


@pytest.mark.parametrize("layout", ["interleaved", "fused"])
def test_without_markers_everything_is_speech(layout):
    space = TokenSpace(
        fingerprint="0" * 16, sample_rate=100, frame_samples=4, code_bits=1, codebooks=2
    )
    vocabulary = Vocabulary(space, 5, 4, layout)
    processor, prompt = SpeechLogitsProcessor(vocabulary), torch.tensor([[1], [40]])
    options = {"do_sample": True, "num_return_sequences": 10, "max_new_tokens": 31}
    rows = tiny("gpt2").generate(prompt, logits_processor=[processor], **options)
    assert set(rows[:, 1:].flatten().tolist()) == set(range(5, vocabulary.trim_ids.start))
    assert all(vocabulary.parser(exact_length=False).push(row[1:]) for row in rows)
    with pytest.raises(InputError, match="exact_length=False"):
        processor(torch.tensor([[vocabulary.trim_ids[0]]]), torch.zeros(1, 50))
    with pytest.raises(InputError, match="extend its embeddings"):
        processor(prompt, torch.zeros(2, 5))


def test_a_token_cut_by_the_length_limit_is_dropped(kit, dataset):
    vocabulary, tokens = kit[1], next(iter_tokens(dataset))[:5]
    prompt = build_prompt(vocabulary, "continuation", tokens=tokens)
    assert vocabulary.find_speech([*prompt, vocabulary.hold_id]) == [tokens]
    assert vocabulary.find_speech([*prompt[:2], vocabulary.hold_id]) == []


def test_streamed_sound_is_that_of_the_whole_without_the_prompt(kit, dataset, codec):
    (model, vocabulary), blocks = kit, []
    streamer, opening = SpeechStreamer(vocabulary, codec, blocks.append), next(iter_tokens(dataset))
    torch.manual_seed(0)
    for given in (opening[:20], None):
        blocks.clear()
        prompt = torch.tensor([build_prompt(vocabulary, "continuation", tokens=given)])
        options = {"logits_processor": [SpeechLogitsProcessor(vocabulary)], "streamer": streamer}
        (row,) = model.generate(prompt, do_sample=True, max_new_tokens=12, **options)
        whole = codec.decode(vocabulary.find_speech(row)[0])[given.num_samples if given else 0 :]
        torch.testing.assert_close(torch.cat(blocks), whole, atol=1e-3, rtol=0)
    with pytest.raises(InputError, match="the batch has 2"):
        streamer.put(prompt.repeat(2, 1))


def test_the_example_learns_and_speaks(tiny_qwen, fixed_codec, tmp_path, capsys):
    fixed_codec.save_pretrained(tmp_path / "codec")
    main = runpy.run_path(str(ROOT / "examples" / "speech_lm.py"))["main"]
    options = {"lm": str(tiny_qwen), "codec_name": str(tmp_path / "codec"), "length": 96}
    main(str(SAMPLES / "samples.tsv"), tmp_path, steps=40, lr=0.01, **options)
    printed = capsys.readouterr().out
    rate, unigram, model = map(float, re.findall(r"([\d.]+) (?:ids|bits) a second", printed))
    assert max(unigram, model) < 8 * rate  # What a guess among the 256 codes costs.
    assert len(read_audio(tmp_path / "continuation.wav", RATE)) > RATE
