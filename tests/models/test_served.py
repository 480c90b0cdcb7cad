"""ONNX sessions and MLflow models, through stand-ins with the manners of onnxruntime 1.32 and MLflow 3."""

from types import SimpleNamespace as Node

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import xstab
from xstab import as_predictor

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
MODEL = LogisticRegression().fit(X.to_numpy(), np.where(X["a"] > X["b"], "yes", "no"))
PROBABILITIES = MODEL.predict_proba(X.to_numpy())
ONE_INPUT = [Node(name="X", type="tensor(float)", shape=[None, 2])]
BY_COLUMN = [Node(name=name, type="tensor(float)", shape=[None, 1]) for name in X]
LABEL = Node(name="output_label", type="tensor(string)")
MAPS = Node(name="output_probability", type="seq(map(string,tensor(float)))")
TENSOR = Node(name="probabilities", type="tensor(float)")


class InferenceSession:
    __module__ = "onnxruntime.capi.onnxruntime_inference_collection"

    def __init__(self, inputs, outputs):
        self.get_inputs = lambda: inputs
        self.get_outputs = lambda: outputs

    def run(self, names, feed):
        tensors = [feed[node.name] for node in self.get_inputs()]
        for node, tensor in zip(self.get_inputs(), tensors, strict=True):
            assert tensor.dtype == np.float32
            assert all(size in (None, got) for size, got in zip(node.shape, tensor.shape, strict=True))
        probabilities = MODEL.predict_proba(np.hstack(tensors)).astype(np.float32)
        outputs = {
            LABEL.name: np.where(probabilities[:, 1] > 0.2, "yes", "no"),
            MAPS.name: [dict(zip(MODEL.classes_.tolist(), row, strict=True)) for row in probabilities.tolist()],
            TENSOR.name: probabilities,
            "variable": probabilities[:, 1:],
        }
        return [outputs[name] for name in names or [node.name for node in self.get_outputs()]]


@pytest.mark.parametrize("inputs", [ONE_INPUT, BY_COLUMN, [Node(name="X", type="tensor(float)", shape=[1, 2])]])
@pytest.mark.parametrize("outputs", [[LABEL, MAPS], [LABEL, TENSOR], [TENSOR]])
def test_an_onnx_classifier_gives_its_probabilities(inputs, outputs):
    np.testing.assert_allclose(as_predictor(InferenceSession(inputs, outputs))(X), PROBABILITIES, atol=1e-6)


def test_an_onnx_classifier_names_its_classes_and_decides_by_its_label():
    session = InferenceSession(ONE_INPUT, [LABEL, MAPS])
    disputed = np.flatnonzero((PROBABILITIES[:, 1] > 0.2) & (PROBABILITIES[:, 1] < 0.5))[0]
    assert xstab.explain(session, X.iloc[disputed], background=X[:3], rng=0).label_name == "yes"


def test_a_function_may_return_the_dicts_of_an_onnx_classifier():
    session = InferenceSession(ONE_INPUT, [LABEL, MAPS])
    model = as_predictor(lambda rows: session.run(None, {"X": rows.to_numpy("float32")})[1])
    np.testing.assert_allclose(model(X), PROBABILITIES, atol=1e-6)
    assert model.class_names == ("no", "yes")


def test_an_onnx_regressor_is_one_and_labels_alone_are_refused():
    regressor = as_predictor(InferenceSession(ONE_INPUT, [Node(name="variable", type="tensor(float)")]))
    np.testing.assert_allclose(regressor(X), PROBABILITIES[:, 1:], atol=1e-6)
    with pytest.raises(ValueError, match="with its probabilities"):
        as_predictor(InferenceSession(ONE_INPUT, [LABEL]))


class PyFuncModel:
    __module__ = "mlflow.pyfunc"

    def __init__(self, predict, raw=None):
        self.predict = predict
        self._raw = raw

    def get_raw_model(self):
        if self._raw is None:
            raise NotImplementedError
        return self._raw


def test_an_mlflow_classifier_gives_probabilities_although_its_predict_gives_labels():
    model = as_predictor(PyFuncModel(MODEL.predict, MODEL))
    np.testing.assert_allclose(model(X.to_numpy()), PROBABILITIES)
    assert model.class_names == ("no", "yes")


def test_an_mlflow_model_of_python_code_is_explained_as_it_predicts():
    model = PyFuncModel(lambda rows: pd.DataFrame({"risk": 0.2 + 0.01 * rows["a"]}))
    explanation = xstab.explain(model, X.iloc[0], xstab.ExactShapley(), background=X[1:2])
    assert explanation.values == pytest.approx([0.01 * (X["a"][0] - X["a"][1]), 0])
