"""Recognise LoRAs and their relatives, as kohya, PEFT and diffusers name them."""

import re

from ksect.jobs.parity.inspection.architectures import UNKNOWN
from ksect.jobs.parity.inspection.model import Component
from ksect.jobs.parity.inspection.structure import UNET_FAMILIES, Structure, container_of
from ksect.jobs.parity.tensors.tensor import Tensor

_DOWN = r"lora_down|lora_A|lora(_linear_layer)?\d?\.down|hada_w1_b"
_ADAPTER_TENSOR = re.compile(
    rf"[._]({_DOWN}|lora_(up|mid|B|embedding_[AB]|magnitude_vector)|lora(_linear_layer)?\d?\.up"
    r"|hada_\w+|lokr_\w+|oft_(blocks|diag|[rR])|ia3_l|dora_scale)(?![^.])"
)
_INPUT_SIDE = re.compile(rf"[._]({_DOWN})(?![^.])")
_COMPANION = re.compile(r"\.(alpha|diff|diff_b)$")

# kohya joins a module's path with underscores, so these see all names that way.
_TEXT_ENCODER = re.compile(r"lora_te\d?_|(base_model_model_)?text_model_encoder_layers_")
_DENOISER = re.compile(
    r"lora_(unet|transformer)_|(base_model_model_|lycoris_)?(transformer_)?"
    r"((down|up|input|output|double|single|joint|transformer|single_transformer)_blocks_\d"
    r"|mid(dle)?_block_)"
)
# A family, a module that its adapters change, and the widths of that module's input if they matter.
_TARGETS: tuple[tuple[str, str, tuple[int, ...]], ...] = (
    *((family, r"_attn2_(processor_)?to_k_", (width,)) for width, family in UNET_FAMILIES.items()),
    ("flux", r"double_blocks_\d+_((img|txt)_attn_qkv|processor_qkv)|single_blocks_\d+_linear1", ()),
    ("flux", r"single_transformer_blocks_\d+_(attn|proj_mlp)", ()),
    ("sd3", r"joint_blocks_\d+_(x|context)_block", ()),
    ("sd3", r"transformer_blocks_\d+_attn_to_q_", (1536, 2432)),
    ("gpt2", r"_h_\d+_attn_c_attn_", (768, 1024, 1280, 1600)),
    ("t5", r"coder_block_\d+_layer_\d+_SelfAttention_", ()),
    ("bert", r"(?<![^_])bert_encoder_layer_\d+_", ()),
    ("roberta", r"(?<![^_])roberta_encoder_layer_\d+_", ()),
)
_HUNYUAN_VIDEO = re.compile(r"token_refiner|double_blocks_\d+_(img|txt)_mlp_fc1")


def is_adapter(tensors: dict[str, Tensor]) -> bool:
    """A model that is saved together with its adapter is a model."""
    own = sum(1 for name in tensors if _ADAPTER_TENSOR.search(name))
    # PEFT saves the base weights of embeddings and heads with an adapter, but never of a block.
    if not own or any(re.search(r"\.\d+\..*base_layer\.", name) for name in tensors):
        return False
    return 2 * own >= sum(1 for name in tensors if not _COMPANION.search(name))


def classify_adapter(tensors: dict[str, Tensor]) -> Structure:
    """The family and components are those of the model that it changes."""
    components = {name: _component(name) for name in tensors}
    has_denoiser = "denoiser" in components.values()
    inputs = [
        (name.replace(".", "_"), tensor.shape[1] if len(tensor.shape) > 1 else 0)
        for name, tensor in tensors.items()
        if _INPUT_SIDE.search(name)
        and components[name] == ("denoiser" if has_denoiser else "other")
    ]
    families = {
        family
        for family, module, widths in _TARGETS
        if any(re.search(module, name) for name, width in inputs if not widths or width in widths)
    }
    if len(families) != 1 or any(_HUNYUAN_VIDEO.search(name) for name, _ in inputs):
        return Structure(UNKNOWN, components)
    return Structure(families.pop(), components)


def _component(name: str) -> Component:
    if container := container_of(name):
        return container
    joined = name.replace(".", "_")
    if _TEXT_ENCODER.match(joined):
        return "text_encoder"
    return "denoiser" if _DENOISER.match(joined) else "other"
