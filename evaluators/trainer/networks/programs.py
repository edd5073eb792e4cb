"""Trace a model with `torch.export`, into a program that is tied to no device."""

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, ExportGraphSignature
from torch.fx import Graph, GraphModule, Node

_aten = torch.ops.aten


def program_of(model: nn.Module, inputs: Tensor) -> ExportedProgram:
    """Trace a model for any batch size."""
    return untied(torch.export.export(model, (inputs,), dynamic_shapes=({0: Dim("batch")},)))


def untied(program: ExportedProgram) -> ExportedProgram:
    """Make a program's module run wherever `.to(device)` moves it.

    Tracing writes the CPU into every cast, and into every tensor that the forward pass makes.
    """
    for part in program.graph_module.modules():  # a `no_grad` block is a graph of its own
        if isinstance(part, GraphModule):
            is_outermost = part is program.graph_module
            _untie(part.graph, program.graph_signature if is_outermost else None)
            for node in part.graph.nodes:
                node.meta.pop("stack_trace", None)  # paths and source lines of this machine
            part.recompile()
    return program


def _untie(graph: Graph, signature: ExportGraphSignature | None) -> None:
    # Unlike parameters and buffers, constants are left behind by `.to`.
    constants = signature.inputs_to_lifted_tensor_constants if signature else {}
    inputs = [node for node in graph.find_nodes(op="placeholder") if _is_a_tensor(node)]
    if not inputs:
        return
    steps = [node for node in graph.nodes if node.op != "placeholder"]
    for node in inputs:
        if node.name in constants:
            _move_beside(graph, node, inputs[-1], before=steps[0])
    for node in steps:
        if node.target is _aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target is _aten.to.device:
            node.target, node.args = _aten.to.dtype, (node.args[0], *node.args[2:])
        elif node.kwargs.get("device") is None:
            continue
        elif node.args and _is_a_tensor(
            node.args[0]
        ):  # as in `zeros_like`, whose device then holds
            node.update_kwarg("device", None)
        else:
            _move_beside(graph, node, inputs[-1], before=node.next)


def _is_a_tensor(node: object) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), Tensor)


def _move_beside(graph: Graph, node: Node, other: Node, before: Node) -> None:
    """Make a node's users read a copy of it on the other node's device."""
    users, value = list(node.users), node.meta["val"]
    if any(user.op == "output" for user in users):
        return  # the program's signature names it
    with graph.inserting_before(before):
        like = graph.call_function(_aten.new_zeros.default, (other, []), {"dtype": value.dtype})
        moved = graph.call_function(_aten.type_as.default, (node, like))
    like.meta = node.meta | {"val": value.new_zeros(())}
    moved.meta = dict(node.meta)
    for user in users:
        user.replace_input_with(node, moved)
