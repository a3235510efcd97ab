"""The first experiment file for a folder of data, with comments that say what to edit."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from domains.discovery.legends import class_for
from domains.errors import some_of
from domains.inspection.survey import Survey
from domains.readers.vector_files import AREA, is_no_class
from orchestrator.experiment.advice import Machine, advise
from orchestrator.experiment.document import in_quotes

_NOTHING = ("0", '"#000000"', "transparent", "outside")
_SOMETHING = ("1", "255", '"#FFFFFF"', "inside")
_FOUND = {"images", "dates", "masks", "area"}

_TEMPLATE = """\
# Written by `keepseg init`. Paths are relative to this file.
#
# 1. Say what each mask value means in each domain's `labels`, and list those names once in
#    `classes`. The names below are guesses: one value may mean different things in two domains.
# 2. keepseg inspect {file} --sheet sheet.png
# 3. keepseg run {file} --out runs/first

# Several mask values may share a class, and `ignore` leaves a value out of training and scores.
# With two classes, the score is the IoU of the second.
classes: [{classes}]

# They are learned in this order.
domains:
{domains}

# The rest suits this data on {machine}. `keepseg plan` estimates the time.
{capped}patch: {{size: {size}{limit}}}

# The encoder's weights are downloaded once. With `weights: null` they are random.
model: {{arch: unet, encoder: {encoder}, weights: imagenet}}

train:
  epochs: {epochs}  # for each domain
  patience: null  # a number stops a domain after so many epochs with no better validation score
  batch_size: {batch_size}
  optimizer: adamw
  lr: 0.001
  encoder_lr: 0.0003
  weight_decay: 0.01
  warmup: {warmup}
  schedule: cosine
  loss: cross-entropy+dice
  augment: [flips, turns]  # leave `turns` out unless the view is from above

# keep replays 400 patches of the earlier domains; finetune shows what is lost without them.
method: keep
"""
_CAPPED = "# `limit` leaves some training patches out, to suit a CPU. With a GPU, remove it.\n"
_NO_TEST_SPLIT = """
# A domain has no labelled test split. If you tune by these scores, they will run high.
score_on: val
"""


def template_text(surveys: Sequence[Survey], file: Path, machine: Machine) -> str:
    """Return the text of a valid experiment file, with a class for each distinct mask value."""
    labels = [
        _guess_labels(list(found.values))
        | {
            key: _class_for(name, found)
            for key in found.values
            if (name := found.legend.get(key.strip('"')))
        }
        | {_scalar(name): _class_for(name, found) for name in found.names}
        for found in surveys
    ]
    names = [name for found in surveys for name in found.own_classes]
    names += [name for guess in labels for name in guess.values() if name != "ignore"]
    classes = sorted(dict.fromkeys(names), key=lambda name: name != "background")
    if len(classes) < 2:
        classes = list(dict.fromkeys(["background", *classes, "foreground"]))[:2]
    advice = advise(surveys, machine)
    entries = zip(surveys, labels, advice.strides, strict=True)
    limit = f", limit: {{train: {advice.limit}}}" if advice.limit else ""
    text = _TEMPLATE.format(
        file=_scalar(file.name),
        classes=", ".join(classes),
        domains="\n".join(_entry(*each, file) for each in entries),
        machine=f"a GPU of {machine.gpu_gib:.0f} GiB" if machine.gpu_gib else "this CPU",
        capped=_CAPPED if limit else "",
        **vars(advice) | {"limit": limit},
    )
    return text if all("test" in found.scenes for found in surveys) else text + _NO_TEST_SPLIT


def _guess_labels(keys: list[str]) -> dict[str, str]:
    others = [key for key in keys if key not in _NOTHING]
    labels = {key: "class_" + key.strip('"#').lower() for key in keys}
    labels |= {key: "background" for key in keys if key in _NOTHING}
    if len(others) == 1 and others[0] in _SOMETHING:
        labels[others[0]] = "foreground"
    elif others == ["1", "255"]:
        labels |= {"1": "foreground", "255": "ignore"}
    elif "255" in keys and "1" in keys:
        labels["255"] = "ignore"
    return labels


def _class_for(name: str, found: Survey) -> str:
    """A shape with no value in its field is taken for unlabelled."""
    if name == "null":
        return "ignore"
    if "outside" in found.values and not found.domain.attribute and is_no_class(name):
        return "background"
    return _scalar(f"class_{name}" if name.isdecimal() else class_for(name))


def _entry(found: Survey, labels: dict[str, str], stride: int | None, file: Path) -> str:
    domain = found.domain
    assert isinstance(domain.path, Path)
    sizes = ", ".join(f"{count:,} {split}" for split, count in found.scenes.items())
    lines = [
        f"  - name: {_scalar(domain.name)}  # scenes: {sizes}",
        f"    path: {_scalar(_path_from(file.resolve().parent, domain.path.resolve()))}",
    ]
    if domain.format != "folder":
        lines.append(f"    format: {domain.format}")
    lines += [f"    {key}" for key in _keys(domain.model_dump(include=_FOUND))]
    for other in found.others:
        lines.append(f"    # or else: {', '.join(_keys(other)) or 'none of those keys'}")
    if found.unpaired:
        files = _scalar(some_of(list(found.unpaired), 1))
        lines.append(f"    unpaired: skip  # leaves out what has no partner: {files}")
    if domain.width:
        lines.append(f"    width: {domain.width:g}  # a guess, in metres, for the lines and points")
    if domain.attribute:
        lines.append(
            f"    attribute: {_scalar(domain.attribute)}  # without it, all shapes are `inside`"
        )
    if stride:
        lines.append(f"    stride: {stride}  # its training patches overlap, since they are few")
    if labels:
        lines.append("    labels:")
    total = sum(found.values.values())
    for key, name in labels.items():
        share = f"  # {100 * found.values[key] / total:.3g}% of the pixels" if total else ""
        doubt = "; a guess: if it is a class, name it" if name == "ignore" else ""
        if AREA.fullmatch(key):
            doubt = "  # to count nothing outside it, save it alone and give it as `area`"
        lines.append(f"      {key}: {name}{share}{doubt}")
    return "\n".join(lines)


def _keys(settings: dict[str, Any]) -> list[str]:
    def spelled(value: str | tuple[str, ...]) -> str:
        return _scalar(value) if isinstance(value, str) else f"[{', '.join(map(_scalar, value))}]"

    return [f"{key}: {spelled(value)}" for key, value in settings.items() if value]


def _path_from(folder: Path, target: Path) -> str:
    """A relative path, so that file and data can move together, if they share a top folder."""
    if folder.parts[:2] != target.parts[:2]:
        return target.as_posix()
    path = Path(os.path.relpath(target, folder)).as_posix()
    return f"./{path}" if path.startswith("~") else path  # which would be a home folder


def _scalar(text: str) -> str:
    """Quoted, unless YAML is sure to read it as this text."""
    plain = re.fullmatch(r"(?:[A-Za-z_/]|\.\.?/)[\w./-]*", text)
    reserved = text.lower() in ("null", "true", "false", "yes", "no", "on", "off")
    return text if plain and not reserved else in_quotes(text)
