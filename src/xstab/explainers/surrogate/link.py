"""The scales on which a process is fitted."""

import numpy as np
from scipy import special

# One link is nearly the log-odds, as suits networks and boosting; one nearly linear, as suits averages.
MARGINS = (1e-5, 0.3)
_NARROW = 1e-3  # A range of values, as a share of the margin.


class Link:
    """Standardised log-odds of values that are first squeezed away from 0 and 1 by `margin`."""

    def __init__(self, values: np.ndarray, margin: float) -> None:
        self._low = 0.0
        self._width = 1.0
        if values.min() < 0 or values.max() > 1:
            # Noise and regression give values past 0 or 1. The bounds keep well clear, lest extremes be outliers.
            margin += 2 * max(-values.min(), values.max() - 1)
        if np.ptp(values) < _NARROW * margin:
            # The log-odds would be linear here anyway, but its rounding would swamp the differences.
            self._low = values.min()
            self._width = np.ptp(values) or 1.0
            margin = 1 / _NARROW
        self._low -= margin * self._width
        self._width *= 1 + 2 * margin
        odds = special.logit((values - self._low) / self._width)
        self._centre = odds.mean()
        self._scale = odds.std() + 1e-12
        self.targets = (odds - self._centre) / self._scale

    def invert(self, latent: np.ndarray) -> np.ndarray:
        """Turn `latent` into values, in place, since fresh arrays of its size would double the time."""
        latent *= self._scale / 2
        latent += self._centre / 2
        np.tanh(latent, out=latent)
        latent *= self._width / 2
        latent += self._low + self._width / 2
        return latent

    def moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of the values of normal latents."""
        values = self.invert(mean[:, None] + np.sqrt(variance)[:, None] * _NODES)
        expected = values @ _WEIGHTS
        return expected, np.square(values - expected[:, None]) @ _WEIGHTS

    def slope(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """How the expected value moves with the mean of a normal latent, by MacKay's probit approximation."""
        flattening = 1 / np.sqrt(1 + np.pi / 8 * variance * self._scale**2)
        chance = special.expit((mean * self._scale + self._centre) * flattening)
        return chance * (1 - chance) * flattening * self._scale * self._width


_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
