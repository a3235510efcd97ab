"""Checkpoints as people save them. Reading one runs none of its code."""

import inspect
import json
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import segmentation_models_pytorch as smp
import torch
from torch import Tensor

from domains.errors import InputError
from learning.models.network import Tensors

MOST_DEPTH = 4
_NAMES = ("model.safetensors", "pytorch_model.bin")
_PICKLED = (b"PK", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_NOT_OPTIONS = {"in_channels", "classes", "encoder_weights", "activation", "aux_params"}
_CONVERT = """\
{path} {why}, and loading it could run any code. If you trust it, convert it:
  import torch; saved = torch.load({path!r}, map_location="cpu", weights_only=False)
  torch.save({tensors}, "weights.pt")"""
_TENSORS = (
    '{k: v.state_dict() if hasattr(v, "state_dict") else v for k, v in '
    '(saved if isinstance(saved, dict) else {"model": saved}).items() if isinstance(v, '
    "(torch.Tensor, torch.nn.Module)) or isinstance(v, dict) and all(map(torch.is_tensor, "
    "v.values()))}"
)


def read_checkpoint(path: Path) -> dict[str, Tensors]:
    """Each group of tensors in a file, or in a folder of `save_pretrained`, by its dotted key."""
    if not path.is_dir():
        return groups_in(_read_file(path), str(path))
    for name in _NAMES:
        if (path / name).exists():
            return read_checkpoint(path / name)
        if shards := _json(path / f"{name}.index.json").get("weight_map"):
            files = (path / Path(str(shard)).name for shard in dict.fromkeys(shards.values()))
            return groups_in(
                {k: v for file in files for k, v in _read_file(file).items()}, str(path)
            )
    raise InputError(f"{path} holds no {' or '.join(_NAMES)}. Give the file of weights itself.")


def groups_in(saved: Any, source: str) -> dict[str, Tensors]:
    """Each dictionary of tensors in what was saved, by the dotted keys that lead to it."""

    def walk(value: Any, place: str, depth: int) -> Iterator[tuple[str, Tensors]]:
        if isinstance(value, Mapping) and depth < MOST_DEPTH:
            named = {key: item for key, item in value.items() if isinstance(key, str)}
            if tensors := {key: item for key, item in named.items() if isinstance(item, Tensor)}:
                yield place, tensors
            for key, item in named.items():
                yield from walk(item, f"{place}{key}.", depth + 1)

    if groups := dict(walk(saved, "", 0)):
        return groups
    raise InputError(f"{source} holds no state dict. Save `model.state_dict()`.")


def stated_model(path: Path) -> dict[str, Any]:
    """What a folder of `save_pretrained` says of the `model` section."""
    config, model = _json(path / "config.json"), dict[str, Any]()
    if architecture := smp.MODEL_ARCHITECTURES_MAPPING.get(str(config.get("_model_class")).lower()):
        usual = {
            n: p.default for n, p in inspect.signature(architecture.__init__).parameters.items()
        }
        options = {
            name: value
            for name, value in config.items()
            if name not in (*_NOT_OPTIONS, "_model_class", "encoder_name")
            and value != json.loads(json.dumps(usual.get(name), default=str))
        }
        encoder = config.get("encoder_name", usual["encoder_name"])
        model = {"arch": config["_model_class"], "encoder": encoder, "options": options}
    steps = _json(path / "preprocessor_config.json")
    if "image_mean" in steps and "image_std" in steps:
        mean, std = steps["image_mean"], steps["image_std"]
        model |= (
            {"mean": mean, "std": std} if steps.get("do_normalize", True) else {"mean": 0, "std": 1}
        )
    return model


def _read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            start = file.read(9)
        if start[8:] == b"{" or not start.startswith(_PICKLED):
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Give a file of weights.") from None
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL ([\w.]+)", str(error))
        why = f"holds Python objects, such as {found[1]}" if found else "is in an old or odd format"
        raise InputError(_CONVERT.format(path=str(path), why=why, tensors=_TENSORS)) from None
    except (safetensors.SafetensorError, EOFError, RuntimeError) as error:
        if "TorchScript" in str(error):
            raise InputError(
                f"{path} is TorchScript, which holds code. If you trust it, convert it:\n  import "
                f'torch\n  torch.save(torch.jit.load({str(path)!r}).state_dict(), "weights.pt")'
            ) from None
        raise InputError(
            f"{path} is damaged, or is neither a safetensors file nor one of torch.save "
            f"({error!s:.100}). Copy it again."
        ) from None


def _json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy it again.") from None
    return content if isinstance(content, dict) else {}
