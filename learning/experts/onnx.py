"""Experts and their router as one ONNX model, which routes each image of a batch by itself.

The file holds the base once, and each expert's compressed difference. A runtime that folds
constants adds them up as it loads, and then runs only the chosen expert's branch.
"""

from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from domains.readers.cells import ACROSS, MOST_EMPTY
from learning.experts.descriptors import describe_pixels, filters_for
from learning.experts.expert_set import ExpertSet
from learning.experts.router import Chooser, decide, measure
from learning.models.network import Network
from learning.models.onnx import INPUT, OPSET, OUTPUT, Signature, export_module, export_network

_OURS = "keepseg"
_OPSETS = [helper.make_opsetid("", OPSET), helper.make_opsetid(_OURS, 1)]
# `differences.add`, for one tensor.
_ADD = f"""
<domain: "{_OURS}", opset_import: ["" : {OPSET}]>
AddDifference (base, codes, steps) => (weights) {{
    levels = Constant <value = float {{64}}> ()
    middle = Constant <value = float {{32}}> ()
    places = Constant <value = float[1, 3] {{1, 4, 16}}> ()
    runs = Constant <value = int64[2] {{-1, 64}}> ()
    zero = Constant <value = int64[1] {{0}}> ()
    flat = Constant <value = int64[1] {{-1}}> ()
    bytes = Cast <to = 1> (codes)
    quotients = Div (bytes, levels)
    tops = Floor (quotients)
    taken = Mul (tops, levels)
    low = Sub (bytes, taken)
    high = MatMul (places, tops)
    joined = Concat <axis = 0> (low, high)
    rows = Reshape (joined, runs)
    centred = Sub (rows, middle)
    scaled = Mul (centred, steps)
    padded = Reshape (scaled, flat)
    count = Size (base)
    end = Unsqueeze (count, zero)
    cut = Slice (padded, zero, end)
    shape = Shape (base)
    change = Reshape (cut, shape)
    weights = Add (base, change)
}}
"""


def write_experts(
    experts: ExpertSet, network: Network, side: int, router_path: Path, path: Path
) -> Signature:
    """Export the whole to `path`, and the router alone to `router_path`."""
    # Not optimised, which would fold batch norm into weights that no longer have their names.
    program, signature = export_network(network, side, optimize=False)
    example = torch.zeros(1, network.bands, 300, 400)
    outputs = ["expert", "domain", "distance"]
    routing = export_module(_Routing(Chooser(experts.router), network), example, [2, 3], outputs)
    routing.save(router_path, external_data=False)
    model, router = program.model_proto, routing.model_proto
    constants = [_constant(name, value) for name, value in experts.base.items()]
    constants += [each for each in model.graph.initializer if each.name not in experts.base]
    for each in router.graph.initializer:
        constants.append(
            numpy_helper.from_array(numpy_helper.to_array(each), f"router/{each.name}")
        )

    names = [each.name for each in model.graph.initializer]
    branches = [_expert(n, names, each, constants) for n, each in enumerate(experts.differences)]
    routed = [f"router/{each.name}" for each in router.graph.initializer]
    constants.append(_constant("first", torch.tensor([0])))
    nodes = [
        helper.make_node("Unsqueeze", ["one", "first"], ["x"]),
        helper.make_node("Router", ["x", *routed], outputs, domain=_OURS),
        *_choice(branches, 0, constants),
        helper.make_node("Squeeze", [f"y0-{len(branches)}", "first"], ["answer"]),
    ]
    each_image = helper.make_graph(nodes, "image", [_value("one")], [_value("answer")])
    scan = helper.make_node("Scan", [INPUT], [OUTPUT], body=each_image, num_scan_inputs=1)
    graph = helper.make_graph([scan], "experts", model.graph.input, model.graph.output)
    unused = experts.base.keys() - {name for n in branches for node in n for name in node.input}
    graph.initializer.extend(each for each in constants if each.name not in unused)
    functions = [_function("Model", model), _function("Router", router)]
    functions += [onnx.parser.parse_function(_ADD), *model.functions]
    whole = helper.make_model(graph, opset_imports=_OPSETS, functions=functions)
    whole.ir_version = model.ir_version
    onnx.save(whole, path)
    return signature


def _expert(
    number: int, names: list[str], difference: dict[str, Tensor], constants: list[TensorProto]
) -> list[onnx.NodeProto]:
    """The nodes that run one expert. Its tensors are added to `constants`."""
    nodes, weights = [], []
    for name in names:
        own = {part: f"expert-{number}/{part}/{name}" for part in ("whole", "codes", "steps")}
        stored = [part for part in own if f"{part}/{name}" in difference]
        constants += [_constant(own[part], difference[f"{part}/{name}"]) for part in stored]
        weights.append(own["whole"] if stored else name)
        if "codes" in stored:
            inputs = [name, own["codes"], own["steps"]]
            nodes.append(helper.make_node("AddDifference", inputs, weights[-1:], domain=_OURS))
    output = f"y{number}-{number + 1}"
    return [*nodes, helper.make_node("Model", ["x", *weights], [output], domain=_OURS)]


def _choice(
    branches: list[list[onnx.NodeProto]], first: int, constants: list[TensorProto]
) -> list[onnx.NodeProto]:
    """Nodes that run the branch that `expert` names. They halve, since nesting has a limit."""
    if len(branches) == 1:
        return branches[0]
    half, last = len(branches) // 2, first + len(branches)
    middle = first + half
    constants.append(_constant(f"from-{middle}", torch.tensor(middle)))
    lower, upper = (
        helper.make_graph(_choice(some, a, constants), f"{a}-{b}", [], [_value(f"y{a}-{b}")])
        for some, a, b in ((branches[:half], first, middle), (branches[half:], middle, last))
    )
    below = f"below-{middle}"
    return [
        helper.make_node("Less", ["expert", f"from-{middle}"], [below]),
        helper.make_node("If", [below], [f"y{first}-{last}"], then_branch=lower, else_branch=upper),
    ]


def _function(name: str, model: onnx.ModelProto) -> onnx.FunctionProto:
    """A model as a function of its input, and then of its constants."""
    graph = model.graph
    inputs = [each.name for each in (*graph.input, *graph.initializer)]
    outputs = [each.name for each in graph.output]
    return helper.make_function(_OURS, name, inputs, outputs, graph.node, model.opset_import)


def _constant(name: str, value: Tensor) -> TensorProto:
    plain = value.float() if value.dtype == torch.bfloat16 else value
    return numpy_helper.from_array(plain.contiguous().numpy(), name)


def _value(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


class _Routing(nn.Module):
    """`cells_of_image` and `Chooser.choose` for one standardised image, in fixed shapes."""

    def __init__(self, chooser: Chooser, network: Network) -> None:
        super().__init__()
        self.side, self.far, self.latest = chooser.side, chooser.far, chooser.router.latest_expert
        self.lone = chooser.lone
        clusters, domains = chooser.pairs.T
        self.filters = nn.Buffer(filters_for(network.bands))
        self.whitening = nn.Buffer(chooser.whitening.float().contiguous())
        self.means = nn.Buffer(chooser.means[clusters].float())
        self.unseen = nn.Buffer(chooser.unseen[clusters])
        self.experts = nn.Buffer(chooser.router.experts[clusters])
        self.domains = nn.Buffer(domains.contiguous())
        self.mean = nn.Buffer(network.mean[:, None, None])
        self.deviation = nn.Buffer(network.deviation[:, None, None])

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (rows, down), (columns, across) = map(self._spread, image.shape[2:])
        pixels = image[0].index_select(1, rows).index_select(2, columns)
        grid = (pixels * self.deviation + self.mean).view(-1, ACROSS, self.side, ACROSS, self.side)
        cells = grid.permute(1, 3, 0, 2, 4).flatten(0, 1)
        filled = (cells.amax(1) > 1e-5).float().mean((1, 2)) >= 1 - MOST_EMPTY
        weights = (down[:, None] * across).flatten() * (filled.float() + 1e-6)
        white = describe_pixels(cells, self.filters) @ self.whitening
        measured = measure(white, weights, self.means, self.unseen, self.lone)
        nearest, novel = decide(measured, self.experts, self.far)
        expert = torch.where(novel, self.latest, self.experts[nearest])
        return expert[0], self.domains[nearest][0], measured[0][nearest][0]

    def _spread(self, pixels: int) -> tuple[Tensor, Tensor]:
        """The pixels of `ACROSS` cells along one side, and a 1 for each cell that is no repeat."""
        length, parts = torch.full((1,), pixels, dtype=torch.long), torch.arange(ACROSS)
        count = (length // self.side).clamp(1, ACROSS)
        middles = length * (2 * parts.minimum(count - 1) + 1) // count
        starts = (middles - length.clamp(max=self.side)) // 2
        places = (starts[:, None] + torch.arange(self.side)).flatten() % (2 * length)
        return places.minimum(2 * length - 1 - places), (parts < count).float()
