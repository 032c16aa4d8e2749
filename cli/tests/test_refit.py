"""bench/refit.py, on the compiler's real cost terms and on times that are made up from them."""

import subprocess
import sys

import numpy as np
import pytest
from toolchain import BUILT, ROOT

sys.path.append(str(ROOT / "bench"))
import refit

CHANGED = {"hopper.step": 2.0, "streaming.multiplied_result": 1.5, "patch.issue": 0.5}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    source = tmp_path_factory.mktemp("refit") / "cases.gsir"
    source.write_text(refit.program())
    flags = ["--arch", "sm_90a", "--precision", "f16", "--emit", "costs"]
    listing = subprocess.check_output([BUILT / "graphshot", "compile", source, *flags], text=True)
    return [sample for kernel in refit.candidates(listing)[0] for sample in kernel]


def timed(samples, factors):
    """What all the candidates of a product take alike is no part of its model."""

    def time(sample):
        terms = sample["terms"].items()
        shared = 0 if "patch.launch" in sample["terms"] else 1 + sample["node"] % 3
        return shared + sum(count * each * factors.get(name, 1) for name, (count, each) in terms)

    return [sample | {"us": time(sample)} for sample in samples]


def test_weights_that_explain_the_times_stay(samples):
    fits = refit.fit_all(timed(samples, {}))
    assert sorted(fits) == ["hopper", "patch", "streaming"]
    for fit in fits.values():
        assert len(fit.kernels) >= 5
        assert fit.new == pytest.approx(fit.old, rel=1e-6)


def test_changed_weights_are_found(samples):
    fits = refit.fit_all(timed(samples, CHANGED))
    for name, factor in CHANGED.items():
        fit = fits[name.partition(".")[0]]
        assert fit.new[name] == pytest.approx(factor * fit.old[name], rel=0.05)
        before, after = fit.errors(np.ones(len(fit.old)))[0], fit.errors(fit.factors)[0]
        assert after < before / 10


def test_no_weight_becomes_negative(samples):
    fit = refit.fit_all(timed(samples, {"hopper.warpgroup": -1}))["hopper"]
    assert fit.new["hopper.warpgroup"] == 0
    assert min(fit.new.values()) >= 0
