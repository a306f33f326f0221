"""Randomly initialised Qwen vision-language models, small enough to build in a test."""

import tokenizers
import torch
import transformers

from act.priors.vlm import PROMPTS

PLACEHOLDER_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
CHAT_TEMPLATE = "<|vision_start|><|image_pad|><|vision_end|> {{ messages[0].content[1].text }} :"


def build_tokenizer():
    """Return a word-level tokenizer for `PROMPTS`, and its vocabulary size."""
    pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    text = " ".join([*PROMPTS.values(), "Yes No : think"])
    text_tokens = sorted({token for token, _ in pre_tokenizer.pre_tokenize_str(text)})
    vocabulary = ["<pad>", "<unk>", *PLACEHOLDER_TOKENS, *text_tokens]
    token_ids = {token: index for index, token in enumerate(vocabulary)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(token_ids, "<unk>"))
    backend.pre_tokenizer = pre_tokenizer
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", additional_special_tokens=PLACEHOLDER_TOKENS
    )
    return tokenizer, len(vocabulary)


def build_model_config(family, vocabulary_size):
    """Return the config of a model with one text layer and one vision block."""
    text_config = dict(
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        vocab_size=vocabulary_size,
        head_dim=16,
        rope_parameters=dict(rope_type="default", rope_theta=1e4, mrope_section=[2, 3, 3]),
        initializer_range=0.3,
    )
    vision_config = dict(
        hidden_size=32,
        intermediate_size=32,
        depth=1,
        num_heads=2,
        out_hidden_size=32,
        patch_size=14,
    )
    if family == "Qwen2_5_VL":
        vision_config["fullatt_block_indexes"] = [0]
    else:
        vision_config["deepstack_visual_indexes"] = [0]
    return getattr(transformers, f"{family}Config")(
        text_config=text_config,
        vision_config=vision_config,
        vision_start_token_id=2,
        vision_end_token_id=3,
        image_token_id=4,
        video_token_id=5,
    )


@torch.no_grad()
def bias_answers(model, tokenizer):
    """Make "yes" and "no" the likely next tokens, except after the token "think"."""
    embeddings = model.get_input_embeddings().weight
    embeddings[:, 0] = 30
    embeddings[tokenizer.convert_tokens_to_ids("think"), 0] = -30
    output_weights = model.get_output_embeddings().weight
    output_weights[:, 0] = 0
    output_weights[tokenizer.convert_tokens_to_ids(["yes", "Yes", "no", "No"]), 0] = 2


def write_qwen(directory, family):
    """Save a model and processor of `family`, "Qwen2_5_VL" or "Qwen3VL", and return their path."""
    tokenizer, vocabulary_size = build_tokenizer()
    config = build_model_config(family, vocabulary_size)
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}ForConditionalGeneration")(config)
    bias_answers(model, tokenizer)
    model.save_pretrained(directory)
    processor = getattr(transformers, f"{family}Processor")(
        transformers.Qwen2VLImageProcessor(min_pixels=28**2, max_pixels=112**2),
        tokenizer,
        transformers.Qwen2VLVideoProcessor(),
        chat_template=CHAT_TEMPLATE,
    )
    processor.save_pretrained(directory)
    return str(directory)
