"""Claims on a documented rule. Each has the id of its entry in the catalogue."""

from labkit.lab import Lab


def claim_rule(lab: Lab, id: str, what: str, outcome: object, doubt: str = "", note: str = "") -> None:
    lab.claim(id, what, bool(outcome), documented=id, inconclusive=doubt, note=note)


def claim_refusal(lab: Lab, id: str, what: str, refusal: object) -> None:
    """`refusal` is the driver's reason. An empty one comes back from a stored table as NaN."""
    why = refusal if isinstance(refusal, str) else ""
    lab.claim(id, what, "refused" if why else "accepted", documented=id, note=why)
