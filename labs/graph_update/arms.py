"""The names of the arms of `graph_update`."""

UNCHANGED = "no change"
INSTANTIATE = "instantiate again"
UPLOAD = "instantiate and upload"
WHOLE = "update the whole graph"
EACH_NODE = "update each node"
WHOLE_FOR_ONE = "whole graph, one node new"
ONE_NODE = "update one node"
MEMORY = "arguments in memory"

SECOND = "a second executable"
DISABLE = "disable the nodes"
IF = "IF node"
SWITCH = "SWITCH node"
RETURN_EARLY = "kernels return early"

#: Where an arm's nodes lie, by the samples' column `looping`.
SHAPES = {False: "a plain graph", True: "a WHILE body"}
