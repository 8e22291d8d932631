"""Chooses the recipe for a `local`."""

from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.local import streams, tangents
from gdldsl.lowering.local.canonical import CanonicalForms
from gdldsl.lowering.local.capped import CappedRecipe
from gdldsl.lowering.local.geometric import GeometricRecipe
from gdldsl.lowering.local.plain import PlainRecipe
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.network import Result
from gdldsl.lowering.scope import Scope


def lower_local(scope: Scope, stage: Stage, local: Local) -> list[Result]:
    program = scope.program
    ports = local.reads(program.context, stage.built_parts)
    layouts = (content.layout for port in ports for content in program.contents(port))
    searches = local.wiring(program.context).searches
    is_geometric = bool(searches or streams.degrees(program.group, layouts))
    if is_geometric and local.lipschitz:
        message = "no cap can be guaranteed: layers multiply the features of points and vectors"
        raise Refusal(Code.NO_CAP, message, "cap a later stage, which reads only invariants")
    built = LocalStage(scope, stage, local)
    tangents.check_options(built, is_geometric)
    geometric = GeometricRecipe(built) if is_geometric else None
    if local.bodies and not (geometric and geometric.kinds):
        raise Refusal(
            Code.CALL_ARGUMENTS,
            "`bodies` multiplies features that a continuous group moves, and this stage has none",
            "remove `bodies`: all its features pass the activation, which couples all neighbours",
        )
    if geometric:
        return geometric.lower()
    if local.lipschitz:
        CanonicalForms(built)  # which warns that a capped stage takes none
    return (CappedRecipe if local.lipschitz else PlainRecipe)(built).lower()
