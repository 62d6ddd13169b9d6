import tracemalloc
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import RATE, ROOT

from dtm_zoo import InputError, Tokens, Vocabulary
from dtm_zoo.tokens.space import TokenSpace

SPACE = TokenSpace(
    fingerprint="0123456789abcdef", sample_rate=RATE, frame_samples=160, code_bits=14
)
GOLDEN = Tokens([0, 16383, 1, 8192], [1, 3, 40, 2], 7300, space=SPACE)


@st.composite
def any_tokens(draw):
    space = SPACE.model_copy(
        update={
            "code_bits": draw(st.integers(1, 9)),
            "codebooks": draw(st.sampled_from([1, 1, 3])),
            "residual_bits": draw(st.sampled_from([None, 2])),
            "stride": draw(st.sampled_from([None, None, 1, 3])),
        }
    )
    durations = draw(st.lists(st.integers(1, 4) | st.integers(1, 300), min_size=1, max_size=12))
    if space.stride:
        durations = [space.stride] * (len(durations) - 1) + [min(durations[-1], space.stride)]
    row = st.lists(
        st.integers(0, 2 ** min(space.bits) - 1), min_size=space.codebooks, max_size=space.codebooks
    )
    samples = sum(durations) * 160 - draw(st.sampled_from([0, 1, 77, 159]))
    return Tokens([draw(row) for _ in durations], durations, samples, space=space)


def test_the_golden_file_opens_and_is_what_we_write():
    path = ROOT / "tests" / "data" / "version-1.dtm"
    assert Tokens.load(path) == GOLDEN
    assert GOLDEN.to_bytes() == path.read_bytes()


def test_the_documented_layout_is_enough_for_another_reader():
    data = GOLDEN.to_bytes()
    assert data[:12] == b"DTM\x01" + bytes.fromhex(SPACE.fingerprint)
    fields = [(12, 18), (18, 21), (21, 23), (23, 24), (24, 25), (25, 26), (26, 27), (27, 31)]
    checksum = zlib.crc32(data[:27] + data[31:])
    assert [int.from_bytes(data[a:b]) for a, b in fields] == [
        7300,
        RATE,
        160,
        14,
        1,
        0,
        0,
        checksum,
    ]
    bits = "".join(f"{byte:08b}" for byte in data[31:])
    assert bits[:46] == "1" + "100" + "1" + "0" * 39 + "10"
    assert [int(bits[46 + 14 * i : 60 + 14 * i], 2) for i in range(4)] == [0, 16383, 1, 8192]


@given(any_tokens())
def test_bytes_round_trip_at_the_stated_bitrate(tokens):
    data = tokens.to_bytes()
    assert Tokens.from_bytes(data) == tokens
    assert len(data) == 31 + -(-round(tokens.bitrate * tokens.seconds) // 8)


def test_any_cut_flip_or_addition_is_refused():
    data = GOLDEN.to_bytes()
    damaged = [data[:size] for size in range(len(data))] + [data + b"\0"]
    for bit in range(8 * len(data)):
        damaged.append((int.from_bytes(data) ^ 1 << bit).to_bytes(len(data)))
    for bad in damaged:
        with pytest.raises(InputError):
            Tokens.from_bytes(bad)


@given(any_tokens(), st.data())
def test_fuzzed_files_with_a_right_checksum_open_or_are_refused(tokens, random):
    data = bytearray(tokens.to_bytes())
    for _ in range(random.draw(st.integers(1, 3))):
        data[random.draw(st.integers(12, len(data) - 1))] = random.draw(st.integers(0, 255))
    data[27:31] = zlib.crc32(data[:27] + data[31:]).to_bytes(4)
    try:
        opened = Tokens.from_bytes(data)
    except InputError:
        return
    assert Tokens.from_bytes(opened.to_bytes()) == opened


@pytest.mark.parametrize("stride", [0, 2])
def test_a_header_that_claims_more_allocates_nothing(stride):
    data = bytearray(GOLDEN.to_bytes())
    data[12:18], data[25] = b"\xff" * 6, stride
    tracemalloc.start()
    with pytest.raises(InputError, match="claims more"):
        Tokens.from_bytes(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000


@pytest.mark.parametrize(
    ("codes", "durations", "samples", "message"),
    [
        ([], [], None, "empty"),
        ([1, 16384], [1, 1], None, "code 16384 at position 1"),
        ([-1], [1], None, "code -1 at position 0"),
        ([1, 2, 3], [1, 1, 0], None, "duration 0 at position 2"),
        ([1, 2], [1], None, "do not fit"),
        ([1.5], [1], None, "integers"),
        ([1, 1], [2**62, 2**62], None, "limit"),
        ([1], [2], 160, "add up to 2 frames"),
    ],
)
def test_impossible_tokens_are_refused(codes, durations, samples, message):
    with pytest.raises(InputError, match=message):
        Tokens(codes, durations, samples, space=SPACE)


def test_tokens_changed_in_place_are_checked_again(codec, speech):
    tokens = codec.encode(speech, RATE)
    tokens.codes[3] = 1 << 14
    for use in (codec.decode, Tokens.to_bytes, codec.vocabulary().to_ids):
        with pytest.raises(InputError, match="position 3"):
            use(tokens)


LAYOUTS = st.sampled_from(["interleaved", "fused"])


@given(any_tokens(), st.sampled_from([0, 151_936]), st.sampled_from([1, 4, 7, 32]), LAYOUTS)
def test_ids_text_and_streams_are_lossless(tokens, offset, longest, layout):
    vocabulary = Vocabulary(tokens.space, offset, longest, layout)
    ids = vocabulary.to_ids(tokens)
    assert all(offset <= one < offset + len(vocabulary) for one in ids)
    assert vocabulary.from_ids(ids) == vocabulary.from_ids(ids, lenient=True) == tokens
    if layout == "interleaved" or tokens.space.stride:
        assert vocabulary.from_streams(vocabulary.to_streams(tokens)) == tokens
    strings = vocabulary.strings()
    assert len(set(strings)) == len(vocabulary)
    text = "".join(strings[one - offset] for one in ids)
    assert text == vocabulary.to_text(tokens)
    assert vocabulary.from_text(text) == tokens


def test_the_ids_that_trained_models_depend_on():
    interleaved, fused = Vocabulary(SPACE), Vocabulary(SPACE, layout="fused")
    ids = [0, 16384, 16383, 16386, 1, 16416, 16391, 8192, 16385, 16476]
    assert (interleaved.to_ids(GOLDEN), len(interleaved)) == (ids, 16576)
    ids = [0, 49151, 65543, 65536, 49153, 24576, 65603]
    assert (fused.to_ids(GOLDEN), len(fused)) == (ids, 65703)
    words = ["c0d1", "c16383d3", "hold32", "hold4", "c1d4", "c8192d2", "trim60"]
    assert fused.to_text(GOLDEN) == "".join(f"<|dtm_{word}|>" for word in words)


@pytest.mark.parametrize(
    ("changes", "folded"),
    [
        ({"code_bits": 11, "codebooks": 8, "sample_rate": 24_000, "frame_samples": 1920}, 4),
        ({"code_bits": 15, "codebooks": 8, "residual_bits": 12}, 2),
        ({"code_bits": 18}, 1),
    ],
)
def test_fusing_spends_no_id_on_a_short_duration(changes, folded):
    space = SPACE.model_copy(update=changes)
    vocabulary = Vocabulary(space, layout="fused")
    for duration, more in [(folded, 0), (folded + 1, 1), (32, 1)]:
        tokens = Tokens([[3] * space.codebooks], [duration], space=space)
        assert len(vocabulary.to_ids(tokens)) == space.codebooks + more


def test_fused_speech_takes_about_one_id_a_token(codec, long_speech):
    tokens = codec.encode(long_speech, RATE)
    assert len(Vocabulary(codec.space, layout="fused").to_ids(tokens)) <= 1.15 * len(tokens)


def test_layouts_that_do_not_apply_are_refused():
    fixed = SPACE.model_copy(update={"stride": 2, "code_bits": 4})
    assert Vocabulary(fixed, layout="fused").strings() == Vocabulary(fixed).strings()
    with pytest.raises(InputError, match="interleaved or fused"):
        Vocabulary(SPACE, layout="flat")
    with pytest.raises(InputError, match="need the interleaved layout"):
        Vocabulary(SPACE, layout="fused").to_streams(GOLDEN)


@given(any_tokens(), LAYOUTS, st.booleans(), st.data())
def test_ids_pushed_in_any_pieces_give_the_tokens_of_the_whole(tokens, layout, exact, random):
    vocabulary = Vocabulary(tokens.space, 10, layout=layout)
    ids, parser = (
        vocabulary.to_ids(tokens, exact_length=exact),
        vocabulary.parser(exact_length=exact),
    )
    cuts = sorted(random.draw(st.lists(st.integers(0, len(ids)))))
    pieces = [*map(parser.push, np.split(np.array(ids), cuts)), parser.flush()]
    pieces = [piece for piece in pieces if piece is not None]
    joined = Tokens(
        torch.cat([piece.codes for piece in pieces]),
        torch.cat([piece.durations for piece in pieces]),
        sum(piece.num_samples for piece in pieces),
        space=tokens.space,
    )
    assert joined == vocabulary.from_ids(ids)


def test_the_parser_gives_a_token_with_its_last_id_and_survives_a_fault():
    vocabulary = Vocabulary(SPACE, 100, layout="fused")
    hold, parser = vocabulary.hold_ids[0], vocabulary.parser(exact_length=False)
    assert parser.push(hold) is None
    with pytest.raises(InputError, match="position 2: expected a code, found id 7"):
        parser.push([105, 7])
    assert parser.push(torch.tensor([105])) == Tokens([5], [5], space=SPACE)
    with pytest.raises(InputError, match="position 2: a trim needs"):
        parser.push(vocabulary.trim_ids[0])
    assert parser.push(hold) is parser.flush() is None
    assert parser.push(106) == Tokens([6], [1], space=SPACE)


@given(any_tokens(), LAYOUTS, st.data())
def test_whatever_a_model_emits_decodes_or_is_placed(tokens, layout, random):
    vocabulary = Vocabulary(tokens.space, 10, layout=layout)
    ids = vocabulary.to_ids(tokens, exact_length=False)
    anything = st.integers(0, 20 + len(vocabulary)) | st.sampled_from(ids)
    ids += random.draw(st.lists(anything, max_size=12))
    repaired = vocabulary.from_ids(ids, lenient=True)
    assert torch.equal(repaired.codes[: len(tokens)], tokens.codes)
    try:
        assert vocabulary.from_ids(ids) == repaired
    except InputError as error:
        assert str(error).startswith("position ")


def test_errors_give_the_position_and_lenient_mode_repairs():
    vocabulary = Vocabulary(SPACE, 100)
    two = vocabulary.duration_ids[1]
    for ids, message, durations in [
        ([100, two, 101, 102, two], "position 3: expected a duration", [2, 1, 2]),
        ([100, two, two], "position 2: expected a code", [2]),
        ([100, 7, two], "position 1: .* id 7, which is outside", [2]),
        ([100, two, 101], "position 3: expected a duration, found the end", [2, 1]),
    ]:
        with pytest.raises(InputError, match=message):
            vocabulary.from_ids(ids)
        assert vocabulary.from_ids(ids, lenient=True).durations.tolist() == durations
    with pytest.raises(InputError, match="empty"):
        vocabulary.from_ids([], lenient=True)
    with pytest.raises(InputError, match="position 2: 'hello'"):
        vocabulary.from_text("<|dtm_c0|> <|dtm_d1|> hello")


def test_the_collator_pads_and_masks():
    vocabulary, row = Vocabulary(SPACE, 100), {"codes": [5], "durations": [2], "num_samples": 300}
    batch = vocabulary.collator(pad_id=0)([row, GOLDEN])
    assert batch["input_ids"][0].tolist() == [105, vocabulary.duration_ids[1], *[0] * 7]
    assert batch["attention_mask"].sum(1).tolist() == [2, 9]
    assert torch.equal(batch["labels"] == -100, batch["attention_mask"] == 0)
    batch = vocabulary.collator(0, "parallel")([row, GOLDEN])
    assert batch["input_ids"].shape == (2, 5, 2)
    assert batch["attention_mask"].sum(1).tolist() == [1, 5]
