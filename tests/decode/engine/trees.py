"""Reading a pass whose rows are a tree."""


def tokens_up_to(last, rows, cached):
    """Gives the tokens of a pass that a row attends to: those of its own branch, up to itself."""
    branch = last.branches & -last.branches
    seen = [row for row in rows if row.branches & branch and row.position <= last.position]
    assert [row.position for row in seen] == list(range(cached, last.position + 1))
    return [row.token for row in seen]
