"""The minor claims of `graph_update`, worked out from its tables."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from graph_update import arms
from graph_update.arms import INSTANTIATE, MEMORY, SHAPES, UPLOAD, WHOLE
from labkit.lab import Lab
from labkit.measure import Comparison
from labkit.records import Documented, cite

METHOD = "host clock from the change until its launch has finished"
LAUNCH_METHOD = "host clock around a launch and its synchronising"
#: The statement of the headline, less its graph.
SPEEDUP = "Time of instantiating and a first launch, over a whole-graph update and a launch"
#: For each arm: its claim's id, and how it serves a request.
_ARMS = {
    arms.UNCHANGED: ("time_unchanged", "with no change"),
    INSTANTIATE: ("time_instantiate", "instantiating again"),
    UPLOAD: ("time_upload", "instantiating again and uploading"),
    WHOLE: ("time_whole_update", "with a whole-graph update of every node"),
    arms.EACH_NODE: ("time_each_node", "updating every node, one by one"),
    arms.WHOLE_FOR_ONE: ("time_whole_update_one", "with a whole-graph update of one node"),
    arms.ONE_NODE: ("time_one_node", "updating one node"),
    MEMORY: ("time_from_memory", "writing new arguments to memory"),
    arms.SECOND: ("time_second_executable", "with half left out by a second executable"),
    arms.DISABLE: ("time_disable", "with half left out by disabling them"),
    arms.IF: ("time_if", "with half left out by an IF node"),
    arms.SWITCH: ("time_switch", "with half left out by a SWITCH node"),
    arms.RETURN_EARLY: ("time_return_early", "with half returning early"),
}
#: Each phase, the arm in which it is timed, and its statement.
_PHASES = [
    ("build", INSTANTIATE, "Time to build a graph of 100 nodes from Python"),
    ("instantiate", INSTANTIATE, "Time to instantiate a graph of 100 nodes"),
    ("upload", UPLOAD, "Time to upload a graph of 100 nodes"),
    ("launch", INSTANTIATE, "Time of the first launch of a graph of 100 nodes, with no upload before it"),
    ("change", WHOLE, "Time of the call that updates a whole graph of 100 nodes"),
]
#: What forbids each change.
_FORBIDDEN: dict[str, Documented | str] = {
    "node_added": "update_keeps_topology",
    "edge_moved": "update_keeps_topology",
    "type_changed": "update_keeps_types",
    "context_changed": "update_keeps_context",
    "cooperative": "update_keeps_cooperative",
    "priority": "update_keeps_priority",
    "launcher": "update_adds_no_launcher",
    "device_updatable": "update_not_device_updatable",
    "memory_type": "update_keeps_memory_type",
    "bodies": "update_keeps_conditional",
    "memset_rows": cite("update_memset_value", "refused"),
}
_RULES = {
    "update_applies_next": "A launch that was queued before a graph update keeps the old arguments",
    "disabled_is_empty": "A disabled kernel node is left out, and comes back as it was",
    "disabled_through_update": "A disabled node stays out through an update, and returns updated",
    "disable_only_some": "The driver's answer to a call that disables an IF node",
    "if_else": "An IF node with two bodies takes the right one for 0, 1, 2 and 2^32 − 1",
    "switch_runs_nth": "A SWITCH node with three bodies runs the right one for 0 to 2, and none beyond",
    "update_reaches_body": "A graph update changes an argument inside an IF node",
    "update_changes_default": "An update of an IF node's default changes the body that runs",
}


def of_building_too(lab: Lab, samples: pd.DataFrame) -> None:
    """Claims the lead of arguments in memory when the update's new graph must be built as well."""
    in_all = Comparison(samples.assign(us=samples["us"] + samples["build"]), looping=False)
    lab.claim(
        "memory_speedup_with_build",
        "Time of building a graph from Python, a whole-graph update and a launch, "
        "over writing the arguments to memory and a launch: 100 nodes",
        in_all.ratio(WHOLE, MEMORY),
        "×",
        clock="host",
        method=METHOD,
    )


def of_each_arm(lab: Lab, samples: pd.DataFrame, refused: pd.Series) -> None:
    """Claims each arm's time, the phases and the control. `refused` has the refusals in a WHILE body."""
    claim = partial(lab.claim, unit="µs", clock="host", method=METHOD)
    with lab.folded("Each arm, the phases and the control"):
        for looping, shape in SHAPES.items():
            times = Comparison(samples, looping=looping)
            for arm, (plain_id, how) in _ARMS.items():
                id = f"{plain_id}_while" if looping else plain_id
                what = f"Time from a request to the end of its launch, for 100 nodes in {shape}, {how}"
                if looping and refused[arm]:
                    lab.claim(id, what, "refused", note=refused[arm])
                else:
                    claim(id, what, times.time(arm))
        for phase, arm, what in _PHASES:
            time = Comparison(samples, phase, looping=False).time(arm)
            claim(f"phase_{phase}", what, time, method="host clock")
        what = "A/A control: the time of an unchanged graph's launch, minus a second copy of itself"
        claim("control", what, Comparison(samples, looping=False).control())


def of_the_largest_graph(lab: Lab, swept: pd.DataFrame) -> None:
    """Claims the speed-up of an update at 1,000 nodes."""
    speedup = Comparison(swept, nodes=1000, looping=False).ratio(INSTANTIATE, WHOLE)
    lab.claim("update_speedup_1000", f"{SPEEDUP}: 1,000 nodes", speedup, "×", clock="host", method=METHOD)


def of_lazy_loading(lab: Lab, loading: pd.DataFrame) -> None:
    """Claims what a loaded kernel's first launch costs, and sets lazy loading beside its documentation."""
    launches = Comparison(loading)
    what = "Time that the first launch of a loaded kernel takes beyond its second"
    extra = launches.difference("loaded", "launched")
    lab.claim("first_launch_cost", what, extra, "µs", clock="host", method=LAUNCH_METHOD)

    lazy, set_by_user = loading[["lazy", "told"]].iloc[0]
    lab.claim(
        "lazy_by_default",
        "The driver loads kernels lazily",
        bool(lazy),
        documented=None if set_by_user else "lazy_by_default",
        note="set by CUDA_MODULE_LOADING" if set_by_user else "",
    )
    cost = launches.difference("nothing", "loaded")
    lab.claim(
        "lazy_skews_first_launch",
        "Loading a kernel beforehand shortens its first launch",
        cost.measurable and cost.value > 0,
        documented="lazy_skews_first_launch" if lazy else None,
        inconclusive="the difference is within the noise" if lazy and not cost.measurable else "",
    )


def of_the_refusals(lab: Lab, tried: pd.DataFrame) -> None:
    """Sets the driver's answer to each forbidden change beside its documented rule."""
    by_id = tried.set_index("id")
    for id, documented in _FORBIDDEN.items():
        row = by_id.loc[id]
        lab.claim(
            f"update_{id}",
            f"A graph update that {row['change']}",
            "refused" if row["refusal"] else "accepted",
            documented=documented,
            inconclusive="its control was refused" if row["control"] else "",
        )


def of_the_memset(lab: Lab, outcome: str) -> None:
    """Sets one update of a memset beside each of the two documents that disagree on it."""
    what = "A graph update of a two-dimensional memset's address and value"
    for id, document, documented in [
        ("update_memset_value", "the API's reference", "update_memset_value"),
        ("update_memset_by_the_guide", "the Programming Guide", "update_only_flat_memsets"),
    ]:
        lab.claim(id, f"{what}, set against {document}", outcome, documented=documented)


def of_the_rules(lab: Lab, samples: pd.DataFrame, outcomes: Mapping[str, bool | str]) -> None:
    """Sets what updates cost, and what each change did, beside the documented rules."""
    what = "A whole-graph update and a launch take less than instantiating and a launch"
    cheaper = Comparison(samples, looping=False).ratio(INSTANTIATE, WHOLE).low > 1
    lab.claim("update_is_cheaper", what, cheaper, documented="update_is_cheaper")

    what = "Updating one node of 100 takes less than a whole-graph update, launch aside"
    changes = Comparison(samples, "change", looping=False)  # the launch varies by more than these take
    cheaper = changes.ratio(arms.WHOLE_FOR_ONE, arms.ONE_NODE).low > 1
    lab.claim("node_update_is_cheaper", what, cheaper, documented="node_update_is_cheaper")

    for id, what in _RULES.items():
        lab.claim(id, what, outcomes[id], documented=id)
