"""Read other packages' explanation objects without importing the packages: one file each."""

from xstab.metrics.peers import lime, shap, shapiq

#: By package, a function from one explanation to its scores for each class.
READERS = {"lime": lime.read, "shap": shap.read, "shapiq": shapiq.read}
