"""Each half of the correction for multiple tests, on its own."""

import numpy as np

import xstab
from xstab.diagnostics import certify
from xstab.diagnostics.certify import claims_of
from xstab.explainers.protocol import Estimate


def test_the_risk_is_divided_among_the_pairs():
    # Feature 0 is first by a hair, so a claim that it is out, or that another is in, is false.
    draws = np.random.default_rng(0).normal(size=(1000, 12))
    claims = [claims_of(Estimate(values, np.eye(12)), 1, "value", 0.05) for values in draws]
    assert np.mean([one.inside[1:].any() or one.outside[0] for one in claims]) <= 0.05


def test_the_risk_is_divided_among_the_rounds(monkeypatch):
    risks = []

    def noting(estimate, k, by, risk):
        risks.append(risk)
        return claims_of(estimate, k, by, risk)

    monkeypatch.setattr(certify, "claims_of", noting)
    monkeypatch.setattr(certify, "_advice", lambda *arguments: "")  # Its forecasts are no claims.
    model = xstab.as_predictor(lambda rows: np.tanh(rows.sum(axis=1) / 5), task="regression")
    xstab.certify(model, np.ones(14), xstab.KernelShap(), background=np.zeros((1, 14)), k=3, rng=0)
    assert len(risks) >= 3  # A tie is never settled, so every round is run.
    assert sum(risks) <= 0.05 + 1e-12
