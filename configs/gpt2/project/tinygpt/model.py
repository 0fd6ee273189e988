"""GPT-2, from a config: there is nothing to download."""

from transformers import GPT2Config, GPT2LMHeadModel


def build_model(vocabulary_size, settings):
    config = GPT2Config(
        vocab_size=vocabulary_size,
        n_positions=settings.context,
        n_embd=32,
        n_layer=2,
        n_head=4,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"
    return model
