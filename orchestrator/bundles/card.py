"""A bundle's README: what the model is, how it scored, and how to feed it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from learning.evaluation.metrics import logit_of
from orchestrator.console import plain
from orchestrator.results.result import Result
from orchestrator.results.tables import Cell, Spread, Table, to_markdown
from orchestrator.store.bundle import CARRY, MANIFEST, ONNX, WEIGHTS, Bundle

_CARD = """\
# Segmentation model

{made} keepseg. {pixels}

{model}
## Scores

{scores}
## Lineage

{lineage}
## Classes

{classes}
## Input and output

Prepare a scene as the domain most like it was prepared:

{domains}
1. Take those bands, counted from 1. Map each band's range to [0, 1], and clip.
2. Set missing pixels to 0, and resize bilinearly by the scale. If your pixels are n times as wide
   on the ground as the domain's, resize by n times the scale.
3. Subtract `mean` and divide by `std`, both in `{manifest}`.

The model takes float32, batch × bands × height × width, and gives logits.{dates}
{decision}

## Use

```sh
keepseg predict . {scenes} --out masks{modules}
```

```python
import json
{importing}
from safetensors.torch import load_file

model = {builder}(**json.load(open("{manifest}"))["{arguments}"]).eval(){sharing}
model.load_state_dict({state})
```

{unchanged}{onnx}{routing}
"""
_SCORES = """\
{measure}, in percent, on each domain's {split} split{limit}.
The scores come from one training run, and say nothing of imagery unlike these domains.
*Last* is this model's{cut}, and *best* the highest after any stage: the gap was forgotten.{carried}

{table}"""
_UNCHANGED = "That model gives its own output, which may have two channels, or be smaller.\n"
_ROUTING = """

The model is {count}, and a router that chooses one for each scene. The Python above loads the one
that was trained last, and `weights_of(tensors, n)` gives another. The ONNX file routes each image
of a batch by itself. For one image, `router.onnx` gives the nearest `domain`, counted from 0, and
its `distance`. If the domains were prepared in several ways, try each and keep the nearest."""
_CARRIED = (
    "\nDomains that came with an earlier bundle are now scored on its small held-out samples, "
    "and their\nbest may be from the whole split."
)
_SMP = {
    "importing": "import segmentation_models_pytorch as smp",
    "builder": "smp.create_model",
    "arguments": "smp",
}
_PLAIN_UNET = {
    "importing": "from learning.models.unet import PlainUNet  # keepseg's",
    "builder": "PlainUNet",
    "arguments": "plain_unet",
}
_OWN = {
    "importing": "from your_code import build  # the architecture, which is not in this bundle",
    "builder": "build",
    "arguments": "arguments",
}
_WITHHELD = "\n## Domains whose pixels were left out\n\n"
STILL_HELD = (
    "The weights were still trained on them, and so were any teacher and importances. Those "
    "may hold traces of the imagery and its labels. The bundle also keeps statistics and hashes of "
    "the images. Only a model that never learned a domain is free of it."
)
_WITHOUT_PIXELS = "This bundle holds no training pixels."
_WITH_PIXELS = (
    f"**This bundle holds training pixels**, in `{CARRY}/`: share it only where the imagery and "
    "its labels may go."
)


def model_card(
    bundle: Bundle, result: Result | None, usage: Mapping[str, Any], with_memory: bool
) -> str:
    """Return the Markdown of a bundle's README.

    Users' text appears only in tables, which escape it.
    """
    model, state = bundle.blueprint.model, f'load_file("{WEIGHTS}")'
    loading = dict(next(each for each in (_SMP, _PLAIN_UNET, _OWN) if each["arguments"] in usage))
    if bundle.experts:
        loading["importing"] += "\nfrom learning.experts.expert_set import weights_of  # keepseg's"
    if is_shared := model.dates == "shared":
        loading["importing"] += "\nfrom learning.models.dates import share_encoder  # keepseg's"
    line = logit_of(bundle.threshold) if bundle.threshold else 0
    count = f"{bundle.experts} expert{'s' * (bundle.experts > 1)}"
    return _CARD.format(
        pixels=_WITH_PIXELS if with_memory else _WITHOUT_PIXELS,
        model=_model(bundle, result),
        made="Imported into" if bundle.domains[-1].whole else "Trained with",
        scores=_scores(bundle, result) if result else "None: its data was not at hand.\n",
        classes=_classes(bundle, result),
        lineage=_lineage(usage["lineage"]),
        domains=_domains(bundle),
        decision=(
            f"There is one channel, and a pixel is class 1 where it is above {line:.4g}."
            if len(bundle.classes) == 2
            else "There is one channel a class, and the largest gives a pixel's class."
        ),
        manifest=MANIFEST,
        dates="\nThe bands are the earlier date's, and then the later one's." * bool(model.dates),
        sharing="\nmodel = share_encoder(model)" * is_shared,
        scenes="before.tif after.tif" if model.dates else "scene.tif",
        state=f"weights_of({state})" if bundle.experts else state,
        routing=_ROUTING.format(count=count) if bundle.experts else "",
        onnx=_onnx(bundle, usage["onnx"]),
        modules=" --modules ../your-code" * model.is_own,
        unchanged=_UNCHANGED * (model.is_own or model.logits == 2),
        **loading,
    )


def with_withheld(card: str, bundle: Bundle) -> str:
    """The card, with a last section on any domains whose pixels were taken out."""
    card, rows = card.partition(_WITHHELD)[0], [[d.name] for d in bundle.domains if d.withheld]
    return f"{card}{_WITHHELD}{STILL_HELD}\n\n{_table(['Left out'], rows)}" if rows else card


def _lineage(lineage: Mapping[str, Any]) -> str:
    parent = (
        lineage["parent"]
        and f", from the bundle whose weights have the SHA-256 `{lineage['parent']}`"
    )
    rows = [[name, content or "not known"] for name, content in lineage["domains"].items()]
    table = _table(["Domain", "Hash of its training data"], rows)
    return f"Made by keepseg {lineage['keepseg']}{parent or ''}.\n\n{table}"


def _onnx(bundle: Bundle, onnx: Mapping[str, Any] | None) -> str:
    if not onnx:
        return "There is no ONNX file, since torch could not export this model."
    sizes = "are free"
    if not onnx["dynamic"]:
        sizes = f"must be {bundle.size}"
    elif onnx["multiple"] > 1:
        sizes = f"may be any multiples of {onnx['multiple']}"
    names = f"the input `{onnx['input']}` and the output `{onnx['output']}`"
    return f"`{ONNX}` has {names}. Its height and width {sizes}."


def _model(bundle: Bundle, result: Result | None) -> str:
    model = bundle.blueprint.model
    facts = {"Architecture": model.arch, "Setting": bundle.setting, "Patch side": str(bundle.size)}
    if not model.is_own:
        facts["Encoder"] = model.encoder
    if result and not bundle.domains[-1].whole:
        if not (model.is_own or result.before):
            facts["First weights"] = model.weights or "random"
        # A part of the user's own may be named by the path of its file.
        facts |= {"Method": re.sub(r"[^+]*[/\\]", "", result.method), "Seed": str(result.seed)}
    return _table(list(facts), [list(facts.values())])


def _scores(bundle: Bundle, result: Result) -> str:
    """Each domain's score now, at its best, and when it had just been learned."""
    # Domains from an earlier bundle, or learned all at once, have no stage of their own.
    matrix, earlier = result.matrix, len(result.domains) - len(result.matrix)
    learned = [matrix[j - earlier][j] if j >= earlier else None for j in range(len(matrix[-1]))]
    rows = [
        [domain.name, *map(_percent, (last, domain.best, first))]
        for domain, last, first in zip(bundle.domains, matrix[-1], learned, strict=True)
    ]
    limit, examples = bundle.scoring.limit, "frames" if bundle.setting == "online" else "patches"
    return _SCORES.format(
        measure="IoU of class 1" if len(bundle.classes) == 2 else "Mean IoU",
        split=bundle.scoring.split,
        limit=f", in a sample of at most {limit:,} {examples}" if limit else "",
        cut=" at a threshold of 0.5" * bool(bundle.threshold),
        carried=_CARRIED if result.before else "",
        table=_table(["Domain, in the order learned", "Last", "Best", "When just learned"], rows),
    )


def _classes(bundle: Bundle, result: Result | None) -> str:
    scored = dict(zip(result.domains, result.class_iou[-1], strict=True)) if result else {}
    rows = [
        [str(number), name, *(_percent(ious[number]) for ious in scored.values())]
        for number, name in enumerate(bundle.classes)
    ]
    return _table(["Value", "Class", *(f"IoU on {name}" for name in scored)], rows)


def _domains(bundle: Bundle) -> str:
    rows = [
        [
            domain.name,
            ", ".join(map(str, domain.bands)) if domain.bands else "all but transparency",
            ", ".join(f"{low:g} to {high:g}" for low, high in domain.range or [(0, 255)]),
            "the file's own" if domain.nodata is None else f"{domain.nodata:g}",
            f"{domain.scale:g}",
            " to ".join(dict.fromkeys(f"{side:.3g}" for side in domain.resolution or ())) or None,
            domain.dtype,
            ", ".join(colour or "?" for colour in domain.colours) if any(domain.colours) else None,
        ]
        for domain in bundle.domains
    ]
    return _table(
        ["Domain", "Bands", "Range", "Nodata", "Scale", "Metres a pixel", "Type", "Colours"], rows
    )


def _percent(value: float | None) -> Cell:
    return None if value is None else Spread(value, None)


def _table(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    return plain(to_markdown(Table(list(columns), [list(row) for row in rows])))
