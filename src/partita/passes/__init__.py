"""Pure functions from graph to graph.

Rules look back from one node, and all of them apply whenever the graph is built again. A planner
looks at the whole graph and says which nodes to edit; one that finds nothing costs no rebuild.
"""

from collections.abc import Callable
from functools import partial

from partita.graph import Graph, Node, Rules, rewrite
from partita.ops.nn.attention import Attention
from partita.ops.primitives import (
    Bitcast,
    Cast,
    Concat,
    Elementwise,
    Expand,
    Gather,
    MatMul,
    Narrow,
    Permute,
    Remap,
    Reshape,
)
from partita.passes import attention, identities, indices, joins, rolling, views
from partita.passes.checks import check_shapes_first
from partita.passes.decompose import decompose
from partita.passes.narrowing import narrow_early
from partita.passes.weights import fold_and_merge_layers

Claims = Callable[[Node], bool]
Report = Callable[[str, Graph], None]

_PLANNERS = (joins.flatten_joins, narrow_early, fold_and_merge_layers)


def _rules(claims: Claims) -> Rules:
    return {
        Narrow: (views.merge_with_like, views.view_of_one_value, joins.narrow_of_join),
        Reshape: (views.merge_with_like, views.view_of_one_value, views.expand_last),
        Permute: (views.merge_with_like, views.merge_permutes_across_reshape, views.expand_last),
        Expand: (views.merge_with_like,),
        Remap: (views.view_of_one_value, views.remap_as_slices),
        Concat: (joins.shorten_join, rolling.roll_pieces),
        Gather: (indices.gather_as_view,),
        Cast: (identities.merge_casts, identities.compute_before_expanding, indices.settle_flags),
        Bitcast: (identities.compute_before_expanding,),
        Elementwise: (
            identities.drop_identity,
            identities.compute_before_expanding,
            identities.divide_by_multiplying,
            indices.settle_flags,
            indices.settle_extreme,
        ),
        MatMul: (partial(attention.recognise_attention, claims),),
        Attention: (attention.simplify_mask,),
    }


def optimise(graph: Graph, claims: Claims, report: Report = lambda name, graph: None) -> Graph:
    """`graph` as a back end should get it: of primitives, and the composites that it `claims`.

    `report` is given the name and the outcome of each pass that ran.
    """
    rules = _rules(claims)
    report("simplify", graph := rewrite(check_shapes_first(graph), rules))
    for plan in _PLANNERS:
        if edits := plan(graph):
            report(plan.__name__, graph := rewrite(graph, rules, edits))
    while edits := decompose(graph, claims):  # A definition may use other composites.
        report("decompose", graph := rewrite(graph, rules, edits))
    return graph
