"""A method's parts as stages hold them: the code of each, and a simulator's classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from domains.code import Code, is_own
from domains.errors import InputError
from domains.settings import Domain
from domains.simulators import CITYSCAPES
from domains.simulators.settings import match_classes
from learning.built_in import BUILT_IN
from learning.method import Part, Source
from learning.settings import Train
from orchestrator.experiment.config import Config
from orchestrator.stages import Simulation
from orchestrator.validation import validate

# These say where a live simulator runs, and so are in no key.
_SERVER = {"python", "host", "port", "traffic_port", "timeout"}


class Parts:
    """Finds the code of methods' parts, once for each. A user's own is sought in `folder` first."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.found: dict[tuple[str, str], Code] = {}
        self._losses: dict[str, Code] = {}
        self._attributes: dict[tuple[str, str], Any] = {}

    def code(self, part: Part, slot: str) -> Code:
        """Return a part's code and options. `slot` is its role, such as `memory` or `simulator`."""
        identity = slot, part.model_dump_json(include={"name", "options"})
        if identity not in self.found:
            self.found[identity] = Code.find(part.target, part.options, self.folder)
        return self.found[identity]

    def with_losses(self, train: Train) -> Train:
        """These settings, with the code of each term of the loss that is the user's."""
        for name in filter(is_own, train.loss.keys() - self._losses.keys()):
            self._losses[name] = Code.find(name, {}, self.folder, "train.loss")
        code = {name: self._losses[name] for name in train.loss if is_own(name)}
        return train.model_copy(update={"code": code or None})

    def scans(self, memory: Code) -> bool:
        """Whether a memory needs each patch's features and score in order to rank them."""
        return bool(self._attribute(memory, "scans"))

    def asks(self, part: Code, name: str) -> bool:
        """Whether a part's class sets this optional attribute to a true value."""
        return bool(self._attribute(part, name, needed=False))

    def simulation(self, source: Source, config: Config, key: str) -> Simulation:
        """Describe a simulator, without recordings. `key` names it in messages."""
        server: dict[str, Any] = {}
        classes: Sequence[str] = CITYSCAPES
        part = BUILT_IN.get(source.name)
        if part and part.recorded:
            _, classes = self.recording(source, config, key)
            code = Code(source.target, {"classes": classes})
        elif part and part.options:
            settings = validate(part.options, source.options, f"{key}.options")
            options = settings.model_dump(mode="json")
            server = {name: options.pop(name) for name in _SERVER & options.keys()}
            code = Code(source.target, options)
        else:
            code = self.code(source, "simulator")
            classes = self._attribute(code, "classes")
        height = round(config.patch.size * 1.125)
        lookup = match_classes(classes, config.classes, source.classes)
        return Simulation(code, (), lookup, source.frame or (height, height * 4 // 3), server)

    def recording(self, source: Source, config: Config, key: str) -> tuple[Domain, tuple[str, ...]]:
        """The folder of a `frames` simulator as a domain, and the classes to read it with."""
        domain = validate(Domain, {**source.options, "name": "frames"}, f"{key}.options")
        ours = domain.format == "folder" and {*domain.labels.values()} <= {
            *config.classes,
            "ignore",
        }
        classes = config.classes if ours else CITYSCAPES
        domain.check(classes)
        return domain, classes

    def _attribute(self, code: Code, name: str, needed: bool = True) -> Any:
        if (code.target, name) not in self._attributes:
            with code.loaded() as make:
                if needed and not hasattr(make, name):
                    raise InputError(
                        f"method: {code.target} has no class attribute `{name}`. Add it."
                    )
                self._attributes[code.target, name] = getattr(make, name, None)
        return self._attributes[code.target, name]
