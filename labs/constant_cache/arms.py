"""The names of the arms of `constant_cache`. Each starts with the memory that it reads."""

ONE_LANE = "constant, one lane"
ONE_LINE = "constant, in one line"
A_LINE_EACH = "constant, a line each"
GLOBAL_ONE_LINE = "global, in one line"
ONE_WARP = "constant, one warp"
FOUR_WARPS = "constant, four warps"
GLOBAL_ONE_WARP = "global, one warp"
