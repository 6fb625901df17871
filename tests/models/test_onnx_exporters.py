"""Models as torch, Keras converters and skl2onnx write them."""

import numpy as np
import pytest
import torch
from onnx.helper import make_node
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, SVR
from support.onnx_models import assert_read_as_run, evaluate, model_of
from torch import nn

from caisar.models.onnx_import.reader import from_onnx
from caisar.models.readers import read_model
from caisar.models.torch_modules import from_torch
from caisar.nir.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = np.array(["ant", "bee", "cat", "dog"])


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, padding="same"), nn.BatchNorm2d(4), nn.ReLU6())
        self.block = nn.Sequential(
            nn.MaxPool2d(2), nn.PReLU(4), nn.ConvTranspose2d(4, 4, 2, stride=2), nn.Dropout()
        )
        self.head = nn.Linear(16, 3)
        self.stem[1].running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = self.stem((x - 0.5) / 0.25)
        x = nn.functional.pad(x + self.block(x), (1, 1, 1, 1), mode="replicate")
        left, right = nn.functional.avg_pool2d(x, 3).chunk(2, dim=1)
        x = torch.cat([left * right.sigmoid(), right.clamp(min=0.1)], dim=1)
        return self.head(x.view(x.size(0), -1)).softmax(dim=-1)


def assert_same_function(graph, module, shape):
    x = torch.rand(shape, dtype=next(module.parameters()).dtype)
    expected = module.eval()(x).detach().ravel()
    np.testing.assert_allclose(evaluate(graph, x.ravel().numpy()), expected, atol=1e-5)


@pytest.mark.parametrize("dynamo", [False, True])
def test_both_torch_exporters(dynamo, tmp_path):
    module, path = Residual().eval(), tmp_path / "net.onnx"
    batch = {"dynamic_shapes": [{0: "n"}]} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    sample = (torch.zeros(2, 2, 4, 4),)
    torch.onnx.export(module, sample, path, dynamo=dynamo, input_names=["x"], **batch)
    graph = read_model(path)
    assert (graph.name, graph.input_shape) == ("net.onnx", (1, 2, 4, 4))
    assert_same_function(graph, module, (1, 2, 4, 4))


@pytest.mark.parametrize("shape", [(2, 4, 4), (1, 2, 4, 4)])
def test_a_module_is_read_in_eval_mode_and_left_as_it_was(shape):
    module = Residual()
    graph = from_torch(module, shape)
    assert module.training
    assert_same_function(graph, module, (1, 2, 4, 4))


def test_a_dense_module_needs_no_shape():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2)).double()
    assert_same_function(from_torch(module), module, (1, 3))


def test_a_batch_norm_is_not_merged_into_a_convolution_in_floats():
    module = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2)).eval()
    module[1].running_var.fill_(0.3)
    graph, x = from_torch(module, (1, 2, 2)), torch.rand(1, 1, 2, 2, dtype=torch.float64)
    module[1].eps = float(np.float32(module[1].eps))
    exact = module.double()(x).detach().ravel()
    np.testing.assert_allclose(evaluate(graph, x.ravel().numpy()), exact, rtol=1e-12)


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@pytest.mark.parametrize(
    ("module", "shape", "message"),
    [
        (Branching(), (2,), "turns a tensor into a Python value"),
        (Residual(), None, "input shape is unknown"),
        (Residual(), (3, 4, 4), "does not run on an input of shape"),
        (nn.GELU(), (2,), "Erf is not supported"),
    ],
)
def test_modules_that_cannot_be_read(module, shape, message):
    with pytest.raises(InputError, match=message):
        from_torch(module, shape)


def test_channels_last_as_keras_converters_write_it():
    rng = np.random.default_rng(0)
    nodes = [
        make_node("Transpose", ["x"], ["first"], perm=[0, 3, 1, 2]),
        make_node("Conv", ["first", "w"], ["conv"], auto_pad="SAME_UPPER", strides=[2, 2]),
        make_node("Transpose", ["conv"], ["last"], perm=[0, 2, 3, 1]),
        make_node("Shape", ["last"], ["shape"]),
        make_node("Cast", ["shape"], ["narrow"], to=6),
        make_node("Slice", ["narrow", "one", "four"], ["sizes"]),
        make_node("ReduceProd", ["sizes"], ["count"]),
        make_node("Cast", ["count"], ["wide"], to=7),
        make_node("Concat", ["rest", "wide"], ["target"], axis=0),
        make_node("Reshape", ["last", "target"], ["flat"]),
        make_node("MatMul", ["flat", "dense"], ["scores"]),
        make_node("Softmax", ["scores"], ["y"]),
    ]
    stored = {"one": [1], "four": [4], "rest": [-1], "w": rng.random((2, 3, 2, 2), "f")}
    stored["dense"] = rng.random((18, 3), "f")
    assert_read_as_run(model_of(nodes, {"x": ("unk__6", 5, 5, 3)}, stored, opset=13))


def fitted(estimator, classes):
    x, y = make_classification(
        60, 4, n_informative=4, n_redundant=0, n_classes=classes or 2, random_state=0
    )
    return estimator.fit(x, NAMES[y] if classes else x[:, 0] * y), x.astype(np.float32)


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), LogisticRegression()),
        make_pipeline(MinMaxScaler(), MLPClassifier(5, max_iter=5, random_state=0)),
        make_pipeline(StandardScaler(), SVC()),
        SVC(kernel="poly", coef0=1),
        SVC(kernel="linear"),
    ],
    ids=["logistic", "mlp", "rbf", "poly", "linear"],
)
def test_classifiers_from_skl2onnx(estimator, classes):
    estimator, x = fitted(estimator, classes)
    graph = assert_read_as_run(to_onnx(estimator, x[:1]))
    named = [graph.class_names[evaluate(graph, row).argmax()] for row in x]
    assert np.mean(named == estimator.predict(x)) > 0.9


def test_the_duels_of_an_svm_are_not_named_as_classes():
    estimator, x = fitted(SVC(decision_function_shape="ovo"), 3)
    graph = assert_read_as_run(to_onnx(estimator, x[:1]))
    assert graph.class_names == ("ant against bee", "ant against cat", "bee against cat")


def test_probabilities_of_an_svm_are_refused():
    estimator, x = fitted(SVC(probability=True), 2)
    with pytest.raises(InputError, match="probability=False"):
        from_onnx(to_onnx(estimator, x[:1]), "svm")


@pytest.mark.parametrize(
    "estimator", [Ridge(), SVR(), MLPRegressor(hidden_layer_sizes=5, max_iter=5)], ids=str
)
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_regressors_from_skl2onnx(estimator, kind):
    estimator, x = fitted(estimator, None)
    graph = from_onnx(to_onnx(estimator, x[:1].astype(kind)), "regressor")
    np.testing.assert_allclose(evaluate(graph, x[0]), estimator.predict(x[:1]), atol=1e-4)
