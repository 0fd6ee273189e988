"""Find known structures among a checkpoint's names, and from them its components and family."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ksect.jobs.parity.inspection import architectures
from ksect.jobs.parity.inspection.architectures import UNET, UNKNOWN, Architecture
from ksect.jobs.parity.inspection.model import Component
from ksect.jobs.parity.tensors.tensor import Tensor

# Prefixes under which single files and diffusers pipelines keep a component, whatever its kind.
_WRAPPERS = r"(?:(?:module|_orig_mod)\.)*"
_CONTAINERS: dict[Component, re.Pattern[str]] = {
    "denoiser": re.compile(rf"{_WRAPPERS}((model\.)?diffusion_model|unet)\."),
    "vae": re.compile(rf"{_WRAPPERS}(first_stage_model|vae)\."),
    "text_encoder": re.compile(
        rf"{_WRAPPERS}(cond_stage_model|conditioner\.embedders|text_encoder(s|_\d+)?)\."
    ),
}
_PIPELINE_TRANSFORMER = re.compile(r"transformer(_\d+)?\.")
# Inside a conditioner or beside the components, but none of them.
_NOT_COMPONENTS = re.compile(
    r"(model_ema|control_model|safety_checker|image_encoder)\.|(.*\.)?(model_sampling|visual)\."
)
_OTHER_MODALITIES = re.compile(r"(?<![^.\n])(vision_\w+|visual\w*|audio_\w+)\.")
_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")
_MOST_ROOTS = 64  # of one architecture; a file holds a few models at most

# A UNet's cross-attention reads the text encoder's output, whose width each family fixes.
UNET_FAMILIES = {768: "sd1", 1024: "sd2", 2048: "sdxl"}
# For a UNet of another size, the place where a single file keeps that encoder.
_TEXT_ENCODER_FAMILIES = {
    "cond_stage_model.transformer.text_model.": "sd1",
    "cond_stage_model.model.transformer.": "sd2",
    "conditioner.embedders.1.model.transformer.": "sdxl",
}
_UNET_RELATIVES = re.compile(
    r"\.(time_mixer|temporal_\w+|motion_modules)\.|(?<![^.])encoder_hid_proj\."
)


class Structure(NamedTuple):
    family: str
    components: dict[str, Component]  # by tensor name


class _Found(NamedTuple):
    root: str
    architecture: Architecture


def classify(tensors: dict[str, Tensor]) -> Structure:
    outline_of = {name: _NUMBER.sub("N", name) for name in tensors}
    outlines = dict.fromkeys(outline_of.values())
    parts = _find(architectures.DIFFUSION_PARTS, outlines)
    encoders = _find(architectures.TEXT_ENCODERS, outlines)

    deepest_first = sorted(parts + encoders, key=lambda each: -len(each.root))
    component_of = {outline: _component(outline, deepest_first) for outline in outlines}
    found = set(component_of.values())
    is_multimodal = any(map(_OTHER_MODALITIES.search, outlines))
    if "vae" in found:  # only beside a VAE is `transformer` a denoiser, and not GPT-2
        component_of |= dict.fromkeys(filter(_PIPELINE_TRANSFORMER.match, outlines), "denoiser")
    if found & {"denoiser", "vae"}:
        components = {name: component_of[outline] for name, outline in outline_of.items()}
        return Structure(_diffusion_family(tensors, components, parts), components)
    if found == {"text_encoder"} and not is_multimodal:
        families = {each.architecture.family for each in encoders}
        family = families.pop() if len(families) == 1 else UNKNOWN
        return Structure(family, dict.fromkeys(tensors, "text_encoder"))
    family = UNKNOWN if is_multimodal else _language_family(outlines)
    return Structure(family, dict.fromkeys(tensors, "other"))


def container_of(name: str) -> Component | None:
    return next((kind for kind, prefix in _CONTAINERS.items() if prefix.match(name)), None)


def _find(architectures: Iterable[Architecture], outlines: Iterable[str]) -> list[_Found]:
    """At each root, the first architecture that fits."""
    lines = "".join(f"\n{outline}" for outline in outlines)
    found: dict[str, Architecture] = {}
    for architecture in architectures:
        for root in _roots(architecture, lines):
            found.setdefault(root, architecture)
    return [_Found(*each) for each in found.items()]


def _roots(architecture: Architecture, lines: str) -> Iterator[str]:
    def has(root: str, pattern: str) -> bool:
        return bool(re.search(rf"\n{re.escape(root)}(?:{pattern})(?![^.\n])", lines))

    roots: dict[str, None] = {}
    for anchor in re.finditer(rf"[.\n](?:{architecture.needs[0]})(?![^.\n])", lines):
        end = anchor.start() + 1
        roots[lines[lines.rfind("\n", 0, end) + 1 : end]] = None
        if len(roots) >= _MOST_ROOTS:
            break
    for root in roots:
        is_whole = all(has(root, each) for each in architecture.needs)
        if is_whole and not has(root, architecture.never):
            yield root


def _component(outline: str, found: list[_Found]) -> Component:
    if _NOT_COMPONENTS.match(outline):
        return "other"
    inside = (each.architecture.component for each in found if outline.startswith(each.root))
    return container_of(outline) or next(inside, "other")


def _diffusion_family(
    tensors: dict[str, Tensor], components: dict[str, Component], parts: list[_Found]
) -> str:
    families = {
        each.architecture.family
        for each in parts
        if each.architecture.component == "denoiser" and not _NOT_COMPONENTS.match(each.root)
    }
    if UNET in families:
        return _unet_family(tensors, components)
    return families.pop() if len(families) == 1 else UNKNOWN


def _unet_family(tensors: dict[str, Tensor], components: dict[str, Component]) -> str:
    unet = [name for name in tensors if components[name] == "denoiser"]
    if any(map(_UNET_RELATIVES.search, unet)):
        return UNKNOWN
    widths = {tensors[name].shape[1:] for name in unet if name.endswith(".attn2.to_k.weight")}
    for width, family in UNET_FAMILIES.items():
        if widths == {(width,)}:
            return family
    if widths == {(1280,)} and any("label_emb." in n or "add_embedding." in n for n in unet):
        return "sdxl"  # its refiner
    for prefix, family in _TEXT_ENCODER_FAMILIES.items():
        if any(name.startswith(prefix) for name in tensors):
            return family
    return UNKNOWN


def _language_family(outlines: Iterable[str]) -> str:
    found = _find(architectures.LANGUAGE_MODELS, outlines)
    families = {_named_by_root(*each) for each in found}
    return families.pop() if len(families) == 1 else UNKNOWN


def _named_by_root(root: str, architecture: Architecture) -> str:
    """BERT's relatives have its layers, below their own name."""
    name = root.removesuffix(".").rpartition(".")[2]
    is_relative = architecture.family == "bert" and name in ("roberta", "electra", "ernie")
    return name if is_relative else architecture.family
