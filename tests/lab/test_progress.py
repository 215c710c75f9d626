"""When the progress line is drawn. tests/release/test_jupyterlab.py looks at it."""

import pytest

from labkit.lab import interactive


def test_it_is_redrawn_twice_a_second_at_most_and_removed_after_a_failure(monkeypatch):
    drawn, now = [], [100.0]
    for method in ("display", "update"):
        monkeypatch.setattr(interactive.DisplayHandle, method, lambda _, data, raw: drawn.append(data))
    monkeypatch.setattr(interactive.time, "monotonic", lambda: now[0])
    with pytest.raises(KeyboardInterrupt), interactive.ProgressLine("sweep", 4.2) as line:
        for _ in range(24):
            now[0] += 0.125
            line.advance()
        raise KeyboardInterrupt
    assert len(drawn) == 1 + 6 + 1
    assert drawn[-2:] == [{"text/plain": "Measuring sweep: 3 s, round 24 (about 4 s when recorded)"}, {}]
