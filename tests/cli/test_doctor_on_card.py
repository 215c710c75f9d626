"""`labkit doctor` on a real card, against what this process learns from the driver."""

from labkit.gpu import cu


def test_doctor_names_the_card_runs_a_kernel_and_clears_a_lab(gpu, project, labkit):
    project.lab("demo", "pass")
    code, out, err = labkit("doctor")
    assert (code, err) == (0, ""), out
    assert f"{gpu.device.name}: sm_{gpu.device.arch}" in out
    assert f"of {cu.cuMemGetInfo()[1] / 2**30:.1f} GiB free" in out
    assert "a test kernel lost" in out
    assert ["demo", "runs"] in [line.split() for line in out.splitlines()]
    assert labkit("doctor", "--device", cu.cuDeviceGetCount()).code == 2
