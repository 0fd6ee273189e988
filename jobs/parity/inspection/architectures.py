"""The architectures that ksect knows, each as a structure of tensor names.

Patterns are matched against outlines: names in which each numeric segment is `N`. A structure may
sit below any prefix, its root. Every pattern starts at the root and ends at a segment's end.
"""

from typing import NamedTuple

from ksect.jobs.parity.inspection.model import Component

UNKNOWN = "unknown"
UNET = "unet"  # not a family: the width of its text conditioning tells which


class Architecture(NamedTuple):
    family: str
    component: Component
    needs: tuple[str, ...]  # the first finds the root
    never: str = "(?!)"


_CONTROLNET = r"controlnet_\w+"

DIFFUSION_PARTS = (
    Architecture(
        UNET, "denoiser", (r"input_blocks\.N\.N", r"output_blocks\.N\.N", "middle_block|time_embed")
    ),
    Architecture(UNET, "denoiser", (r"down_blocks\.N", r"up_blocks\.N", "time_embedding")),
    Architecture(
        "flux",
        "denoiser",
        (r"double_blocks\.N\.(img|txt)_attn",),
        # HunyuanVideo, Chroma and FLUX.2 have blocks of the same name.
        rf"{_CONTROLNET}|txt_in\.\w+\.\w+|distilled_guidance_layer|double_stream_modulation_img",
    ),
    Architecture(
        "flux",
        "denoiser",
        (r"single_transformer_blocks\.N\.proj_mlp", r"time_text_embed\.text_embedder"),
        rf"{_CONTROLNET}|context_embedder\.token_refiner",
    ),
    Architecture("sd3", "denoiser", (r"joint_blocks\.N\.(x|context)_block",)),
    Architecture(
        "sd3",
        "denoiser",
        (r"transformer_blocks\.N\.norm1_context", r"pos_embed\.proj", "context_embedder"),
        rf"{_CONTROLNET}|single_transformer_blocks",
    ),
    Architecture(UNKNOWN, "denoiser", (r"double_blocks\.N\.(img|txt)_attn",), _CONTROLNET),
    Architecture(
        UNKNOWN,
        "denoiser",
        (r"(transformer_)?blocks\.N\.attn1?\.to_q", "proj_out(_1)?"),
        rf"{_CONTROLNET}|norm\.weight",  # the attention inside a UNet has that norm
    ),
    Architecture(UNKNOWN, "vae", (r"decoder\.conv_in", r"decoder\.(up|up_blocks)\.N")),
    Architecture(UNKNOWN, "vae", (r"encoder\.conv_in", r"encoder\.(down|down_blocks)\.N")),
)

# Alone in a file, or inside a diffusion model. Beside anything else they are part of that.
TEXT_ENCODERS = (
    Architecture("clip", "text_encoder", (r"text_model\.encoder\.layers\.N\.mlp\.fc1",)),
    Architecture(
        "clip", "text_encoder", (r"encoder\.layers\.N\.layer_norm1", r"embeddings\.token_embedding")
    ),
    Architecture("clip", "text_encoder", (r"transformer\.resblocks\.N", "token_embedding")),
    Architecture(
        "t5", "text_encoder", (r"encoder\.block\.N\.layer\.N\.SelfAttention",), "decoder|classifier"
    ),
)


def _decoder(family: str, modules: str, may_have: str = "", never: str = "(?!)") -> Architecture:
    """Many families differ by one norm or bias, so a layer may have these modules and no others."""
    known = "|".join(f"{modules} {may_have} {_ALWAYS_ALLOWED}".split())
    needs = tuple(rf"layers\.N\.({module})" for module in modules.split())
    return Architecture(
        family, "other", needs, rf"layers\.N\.((?!({known})\b)\w+|\w+norm\.bias|{never})"
    )


def _model(family: str, *needs: str, never: str = "(?!)") -> Architecture:
    return Architecture(family, "other", needs, never)


_ALWAYS_ALLOWED = "input_layernorm post_attention_layernorm self_attn.(rotary_emb|[kv]_scale)"
_ATTENTION = "self_attn.[qkvo]_proj"
_MLP = "mlp.(gate|up|down)_proj"
_DENSE = f"{_ATTENTION} mlp.gate_proj"
_QK_NORM = "self_attn.[qk]_norm"
_SANDWICH = "pre_feedforward_layernorm post_feedforward_layernorm"
_EXPERTS = "mlp.experts mlp.gate"
_OUTPUT_BIAS = "self_attn.o_proj.bias"
_BERT_LAYER = r"encoder\.layer\.N\.attention\.self\.query"

# The first that fits is taken. Families with one layout, such as Llama and Mistral, share a name.
LANGUAGE_MODELS = (
    _decoder("qwen2", f"{_DENSE} self_attn.q_proj.bias", _MLP, _OUTPUT_BIAS),
    _decoder("llama", f"{_DENSE} post_attention_layernorm", _MLP),
    _decoder("qwen3", f"{_DENSE} {_QK_NORM} input_layernorm", _MLP),
    _decoder("olmo2", f"{_DENSE} {_QK_NORM} post_feedforward_layernorm", _MLP),
    _decoder("gemma2", f"{_DENSE} {_SANDWICH}", _MLP),
    _decoder("gemma3", f"{_DENSE} {_SANDWICH} {_QK_NORM}", _MLP),
    _decoder("phi3", "self_attn.qkv_proj self_attn.o_proj mlp.gate_up_proj mlp.down_proj"),
    _decoder("mixtral", f"{_ATTENTION} (block_sparse_moe|mlp).experts (block_sparse_moe|mlp).gate"),
    _decoder("qwen2_moe", f"{_ATTENTION} {_EXPERTS} mlp.shared_expert(_gate)?", _MLP),
    _decoder("qwen3_moe", f"{_ATTENTION} {_QK_NORM} {_EXPERTS}", _MLP),
    _model("deepseek", r"layers\.N\.self_attn\.kv_a_proj_with_mqa"),
    _model("llama", r"layers\.N\.attention\.wq", r"layers\.N\.feed_forward\.w3", "tok_embeddings"),
    _model("phi", r"layers\.N\.self_attn\.dense", r"layers\.N\.self_attn\.q_proj", "embed_tokens"),
    _model("gpt2", r"h\.N\.attn\.c_attn", never=r"h\.N\.mlp\.w1"),
    _model("gptj", r"h\.N\.attn\.q_proj", r"h\.N\.mlp\.fc_in"),
    _model("gpt_neo", r"h\.N\.attn\.attention\.q_proj"),
    _model("gpt_neox", r"layers\.N\.attention\.query_key_value", "embed_in"),
    _model("bloom", r"h\.N\.self_attention\.query_key_value", "word_embeddings_layernorm"),
    _model("falcon", r"h\.N\.self_attention\.query_key_value", "word_embeddings"),
    _model("mamba", r"layers\.N\.mixer\.A_log", never=r"layers\.N\.mixer\.q_proj"),
    _model("megatron", r"decoder\.layers\.N\.self_attention\.linear_(qkv|proj)"),
    _model("megatron", r"language_model\.encoder\.layers\.N\.self_attention\.query_key_value"),
    _model("t5", r"decoder\.block\.N\.layer\.N\.EncDecAttention"),
    _model("whisper", r"decoder\.layers\.N\.encoder_attn", r"encoder\.conv1"),
    _model("bart", r"decoder\.layers\.N\.encoder_attn", r"encoder\.layernorm_embedding"),
    _model(
        "opt",
        r"decoder\.layers\.N\.fc1",
        r"decoder\.embed_positions",
        never=r"encoder|decoder\.layers\.N\.encoder_attn",
    ),
    _model("distilbert", r"transformer\.layer\.N\.attention\.q_lin"),
    _model("albert", r"encoder\.albert_layer_groups"),
    _model("deberta", r"encoder\.layer\.N\.attention\.self\.(in|query)_proj"),
    _model("mpnet", r"encoder\.layer\.N\.attention\.attn\.q", r"encoder\.relative_attention_bias"),
    _model(
        "bert",
        _BERT_LAYER,
        never=rf"embeddings\.(?!(word|position|token_type)_|LayerNorm)\w+|{_BERT_LAYER}_global",
    ),
)
