"""The real classes of models whose weights the tests do not download, tiny and random."""

import torch
import transformers

FAMILIES = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}


def wav2vec(folder, family, head="Model"):
    torch.manual_seed(0)
    config = getattr(transformers, f"{FAMILIES[family]}Config")(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(16,) * 7,
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        feat_extract_norm="layer",
        tdnn_dim=(16,) * 5,
        xvector_output_dim=16,
    )
    getattr(transformers, FAMILIES[family] + head)(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
    return folder


def qwen(folder):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokenizer = tokenizer.train_new_from_iterator(["he was not an ill disposed young man"], 300)
    config = transformers.Qwen2Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        initializer_range=0.1,
    )
    transformers.Qwen2ForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def mimi(folder, seed=0, **settings):
    torch.manual_seed(seed)
    config = transformers.MimiConfig(
        hidden_size=16,
        num_filters=2,
        num_hidden_layers=1,
        intermediate_size=16,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=8,
        codebook_size=64,
        codebook_dim=8,
        vector_quantization_hidden_dimension=8,
        num_quantizers=8,
        upsample_groups=16,
        sliding_window=50,
        layer_scale_initial_scale=1.0,
        **settings,
    )
    model = transformers.MimiModel(config)
    for name, table in model.named_buffers():
        if name.endswith("embed_sum"):
            table.normal_(0, 0.05)
    model.save_pretrained(folder)
    return folder
