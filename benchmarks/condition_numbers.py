"""Table 4 of Tang, Chen and Ji, beside the same matrix under lime's real sampler and kernel."""

import argparse

import numpy as np

from xstab import conditioning

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", help="where to save the counterpart of the paper's Fig. 3")
    figure = parser.parse_args().figure
    paper = conditioning.simulate((20, 30, 40), rng=0)
    counts = np.histogram(paper.kappa[paper.length == 20], [0, 5, 6, 7, np.inf])[0]
    print("20 words, runs with κ below 5, in [5, 6), in [6, 7) and above:", *counts)
    print("Median κ, the paper's set-up:", paper.groupby("length").kappa.median().round(1).to_dict())
    real = conditioning.simulate((20, 30, 40, 50, 100, 250), sampler="lime", weighting="lime", rng=0)
    print("Median κ, lime's sampler and kernel:", real.groupby("length").kappa.median().round(1).to_dict())
    if figure:
        conditioning.plot(paper).figure.savefig(figure, dpi=110)
