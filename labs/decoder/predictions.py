"""The saving that the small labs predict for each mechanism in a step. It is NaN where one has no record."""

import numpy as np
import pandas as pd

#: What the small labs read by default: the table in l2_window, and the output head in sampler.
_WINDOW_BYTES = 20 * 2**20
_HEAD_BYTES = 2**28


class Predictions:
    """`earlier` has their figures by "lab.claim", and `facts` the model's sizes. All times are in µs."""

    def __init__(self, earlier: pd.Series, facts: pd.Series) -> None:
        self._earlier = earlier
        self._facts = facts
        self._kernels = facts["layers"] + 1  # in a step
        self._edge = self._figure("handoff.time_graph_edge")
        self._programmatic = self._figure("handoff.time_programmatic_edge")
        self._inboxes = facts["layers"] * self._figure("handoff.time_cluster_inbox")

    def savings(self) -> dict[str, float]:
        """Predicts each saving, by the ending of its row's id."""
        a_pass = self._figure("graph_loop.pass_cost")
        kept = self._figure("l2_window.reader_time_cold") - self._figure("l2_window.reader_time_window")
        spared = self._figure("sampler.full_head_time") - self._figure("sampler.allowed_rows_time")
        return {
            "replay": self._loop_saves("launch") - self._loop_saves("replay"),
            "device_loop": self._loop_saves("replay"),
            "window": 0.0,  # with no neighbour, nothing evicts the weights
            "window_beside_antagonist": kept / _WINDOW_BYTES * self._facts["step_bytes"],
            "trie": spared / _HEAD_BYTES * self._facts["head_bytes"],
            # Four steps share one pass of the loop, and the first edge of a pass stays a plain one.
            "guarded_steps": a_pass * 3 / 4,
            "programmatic_edges": (self._kernels - 1 / 4) * (self._edge - self._programmatic),
            "resident": self._kernels * self._programmatic + a_pass / 4 - self._inboxes,
        }

    def staged_hand_offs(self, programmatic: bool) -> float:
        """Predicts the time that a staged step spends between its kernels."""
        return self._kernels * (self._programmatic if programmatic else self._edge)

    def resident_hand_offs(self) -> float:
        """Predicts the time of a resident step's hand-offs: one a layer, and two for the output head."""
        return self._inboxes + 2 * self._figure("handoff.time_tagged_words")

    def _loop_saves(self, against: str) -> float:
        per_token = self._figure(f"graph_loop.per_token_vs_{against}")
        per_kernel = self._figure(f"graph_loop.per_kernel_vs_{against}")
        return per_token + self._kernels * per_kernel

    def _figure(self, claim: str) -> float:
        return self._earlier.get(claim, np.nan)
