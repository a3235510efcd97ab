"""A domain's `protocol`, such as `15-5`, spelled out as one domain for each step."""

import re
from collections.abc import Sequence
from typing import Any

from domains.settings import GENERATED

_STEPS = re.compile(r"\s*(\d+(?:-\d+)+)(?:[\s,_-]+(overlapped|disjoint))?\s*")


def with_steps(document: dict[str, Any]) -> dict[str, Any]:
    """The document with each protocol's steps as domains. What is malformed is left as it is."""
    domains, classes, order = (document.get(key) for key in ("domains", "classes", "order"))
    if not (isinstance(domains, list | tuple) and isinstance(classes, list | tuple)):
        return document
    steps = [_steps(each, classes) if isinstance(each, dict) else [each] for each in domains]
    spelled = {"domains": [step for own in steps for step in own]}
    if isinstance(order, list | tuple):
        names = {own[0]["name"]: [step["name"] for step in own] for own in steps if own[1:]}
        spelled["order"] = [step for name in order for step in names.get(str(name), [name])]
    return document | spelled


def _steps(domain: dict[str, Any], classes: Sequence[str]) -> list[dict[str, Any]]:
    protocol, name = domain.get("protocol"), str(domain.get("name"))
    if protocol in (None, "overlapped", "disjoint"):
        return [domain]
    place = f"domain '{name}', protocol"
    if not (found := _STEPS.fullmatch(str(protocol))):
        raise ValueError(f"{place}: give the classes in each step, as in 15-5 or `15-1 disjoint`.")
    if domain.get("classes") or domain.get("adds_to"):
        raise ValueError(
            f"{place}: its steps have their own `classes` and `adds_to`. Remove yours."
        )
    sizes, left = list(map(int, found[1].split("-"))), list(classes[1:])
    if str(classes[0]).lower() != "background" and sum(sizes) == len(classes):
        sizes[0] -= 1  # the first class was counted too
    more, spare = divmod(len(left) - sum(sizes), sizes[-1] or 1)
    if spare or more < 0 or 0 in sizes:
        raise ValueError(
            f"{place}: {found[1]} does not divide the {len(left)} classes after '{classes[0]}'. "
            "Its last number is repeated until none is left."
        )
    look = {"look": domain.get("look") or name} if domain.get("format") in GENERATED else {}
    steps: list[dict[str, Any]] = []
    for number, size in enumerate(sizes + sizes[-1:] * more, 1):
        own, left = left[:size], left[size:]
        later = {"name": f"{name}-{number}", "adds_to": name} if steps else {"name": name}
        steps.append(domain | look | later | {"classes": own, "protocol": found[2] or "overlapped"})
    return steps
