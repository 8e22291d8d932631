"""Drops the values that no result needs, and the parameters that only those read.

Members stay, so that the keys of a `state_dict` do not depend on this pass.
"""

from gdldsl import ir


def drop_dead(module: ir.Module) -> None:
    kept: dict[ir.Function, list[int]] = {}  # the places of each callee's live parameters
    for function in module.model.functions():
        for value in function.values():
            if isinstance(call := value.op, ir.Call):
                places = kept[call.callee]
                carried = (places.index(at) if at in places else None for at in call.carried)
                value.op = ir.Call(call.member, tuple(carried))
                value.operands = tuple(value.operands[at] for at in places)
        effects = (value for value in function.body if value.op.has_effect)
        live = set(ir.in_order([*effects, *function.results]))
        for value in function.body:
            if value not in live and isinstance(value.type, ir.TensorType):
                module.note(
                    "dead", function.stage, f"Nothing reads `{value.hint}`, so it is left out."
                )
        function.body = [value for value in function.body if value in live]
        if function is not module.model:
            kept[function] = [at for at, value in enumerate(function.parameters) if value in live]
            function.parameters = [function.parameters[at] for at in kept[function]]
