"""Trace a model with `torch.export`, into a program that is tied to no device."""

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx import Graph, Node

_aten = torch.ops.aten


def program_of(model: nn.Module, inputs: Tensor) -> ExportedProgram:
    """For any batch size. Once its module is moved with `.to(device)`, it runs there.

    Tracing writes the CPU into every cast, and into every tensor that the forward pass makes.
    """
    program = torch.export.export(model, (inputs,), dynamic_shapes=({0: Dim("batch")},))
    graph, signature = program.graph, program.graph_signature
    nodes = {node.name: node for node in graph.nodes}
    given = nodes[str(signature.user_inputs[0])]
    constants = [nodes[name] for name in signature.inputs_to_lifted_tensor_constants]
    for node in nodes.values():
        if node.target is _aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target is _aten.to.device:
            node.target, node.args = _aten.to.dtype, (node.args[0], *node.args[2:])
        elif node.kwargs.get("device") is not None and _has_a_source(node):
            node.update_kwarg("device", None)
        elif node.kwargs.get("device") is not None:
            _move_beside(graph, node, given, before=node.next)
    first_step = next(node for node in graph.nodes if node.op != "placeholder")
    for node in constants:  # unlike parameters and buffers, `.to` leaves them behind
        _move_beside(graph, node, given, before=first_step)
    program.graph_module.recompile()
    return program


def _has_a_source(node: Node) -> bool:
    """Whether it takes its device from a tensor, as `to` and `zeros_like` do if given none."""
    first = next(iter(node.args), None)
    return isinstance(first, Node) and isinstance(first.meta.get("val"), Tensor)


def _move_beside(graph: Graph, node: Node, other: Node, before: Node) -> None:
    """Have its users read a copy of it on the other's device."""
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
