"""Images and masks that a user's code gives as arrays, tensors or Pillow pictures."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from domains.errors import InputError
from domains.readers.headers import File, Header, within_limits
from domains.readers.rasters import looks_like_alpha

_OVERSHOOT = 0.1  # past [0, 1], as bicubic resizing leaves


def image_values(given: Any, name: str, eight_bit: bool, shape: Any = None) -> np.ndarray:
    """An image as H×W×bands. Tensors have their bands first, unless only last fits `shape`.

    With `eight_bit`, floats in [0, 1], or whole ones up to 255, become uint8.
    """
    if isinstance(given, Image.Image) and given.mode in ("P", "RGBA", "CMYK"):
        is_picture = given.mode == "RGBA" and not looks_like_alpha(np.asarray(given)[..., 3])
        given = given if is_picture else given.convert("RGB")  # such as near infrared
    values = _array(given, name)
    if values.ndim not in (2, 3) or not values.size:
        raise InputError(f"{name} has the shape {values.shape}. Give H×W×bands, or bands×H×W.")
    first, last = values.shape[1:] == shape, values.shape[:2] == shape
    if values.ndim == 3 and (first if first != last else hasattr(given, "detach")):
        values = np.moveaxis(values, 0, 2)
    values = np.atleast_3d(values)
    if not (eight_bit and values.dtype.kind == "f"):
        return values
    low, high = values.min(), values.max()
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return np.rint(values.clip(0, 1).astype(np.float32) * 255).astype(np.uint8)
    if low >= 0 and high <= 255 and not (values % 1).any():
        return values.astype(np.uint8)
    raise InputError(
        f"{name} has values from {low:.3g} to {high:.3g}. If it was standardised, leave that step "
        "out: keepseg applies model.mean and model.std. For other units, set the domain's `range`."
    )


def mask_values(given: Any, name: str) -> np.ndarray:
    """A mask as H×W×1 whole numbers, or as H×W×3 colours."""
    values = _array(given, name)
    values = values[0] if values.ndim == 3 and len(values) == 1 else values
    if values.ndim != 2 and (values.ndim != 3 or values.shape[2] not in (1, 3)):
        raise InputError(f"{name} has the shape {values.shape}. Give H×W class numbers.")
    if values.dtype.kind == "f" and (values % 1).any():
        raise InputError(f"{name} holds fractions. Give class numbers, and resize by nearest.")
    is_small = values.size and values.min() >= 0 and values.max() <= 255
    return np.atleast_3d(values.astype(np.uint8 if is_small else np.int32))


def as_file(name: str, values: np.ndarray, load: Callable[[], np.ndarray]) -> File:
    """Describe H×W×bands values as a file, whose pixels `load` gives."""
    height, width, bands = values.shape
    header = within_limits(name, Header("array", height, width, bands, values.dtype.name))
    return File(name, values.nbytes, digest_of(values), header, load)


def digest_of(values: np.ndarray) -> str:
    """A hash of an array's shape, type and values."""
    digest = hashlib.sha256(f"{values.shape} {values.dtype.name}".encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _array(given: Any, name: str) -> np.ndarray:
    if hasattr(given, "detach"):
        given = (given.float() if given.is_floating_point() else given).detach().cpu().numpy()
    values = np.asarray(given)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} is a {type(given).__name__}. Give an array or a tensor.")
    return values
