import numpy as np
import pytest
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, NuSVC
from sklearn.tree import DecisionTreeClassifier

from caisar.models.ovo import read_ovo, read_svm
from caisar.models.sklearn_models import from_sklearn, save_sklearn
from caisar.nir.errors import InputError
from caisar.nir.evaluate import values


def blobs(classes):
    x, y = make_blobs([25, 12, 18, 9][:classes], n_features=4, cluster_std=4, random_state=0)
    return x / 5, np.array(["bad", "fine", "good", "very good"])[y]


def assert_same_duels(estimator, x, path):
    save_sklearn(estimator, path)
    (duels,) = values([read_svm(path).duels()], np.asarray(x))
    expected = estimator.decision_function(x).reshape(duels.shape)
    np.testing.assert_allclose(duels, expected, atol=1e-9)
    assert read_ovo(path) == from_sklearn(estimator)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_duels_and_winners_are_those_of_the_estimator(tmp_path, classes, kind, kernel):
    x, y = blobs(classes)
    estimator = kind(kernel=kernel, coef0=0.5, decision_function_shape="ovo").fit(x, y)
    assert_same_duels(estimator, x, tmp_path / "model.ovo")
    model = from_sklearn(estimator)
    winners = values([model.output], x)[0].argmax(axis=1)
    assert [model.class_names[i] for i in winners] == estimator.predict(x).tolist()


@pytest.mark.parametrize(
    "transformer",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.MinMaxScaler((-1, 2), clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        PCA(2, whiten=True),
        SelectKBest(k=2),
        make_column_transformer(
            (preprocessing.StandardScaler(), ["debt"]),
            (preprocessing.MinMaxScaler(), ["term", "age"]),
            remainder="passthrough",
        ),
    ],
    ids=lambda transformer: type(transformer).__name__,
)
def test_a_pipeline_keeps_raw_units_and_names(tmp_path, transformer):
    pandas = pytest.importorskip("pandas")
    x, y = blobs(2)
    frame = pandas.DataFrame(x * [1, 100, 5, 1], columns=["age", "net income", "debt", "term"])
    pipeline = make_pipeline(transformer, SVC()).fit(frame, y)
    assert_same_duels(pipeline, frame * 1.5, tmp_path / "model.ovo")
    model = read_ovo(tmp_path / "model.ovo")
    assert (model.feature_names, model.class_names) == (tuple(frame.columns), ("bad", "fine"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), MLPClassifier((5, 4), max_iter=5, random_state=0)]
)
def test_other_classifiers_give_their_logits(classes, estimator):
    x, y = blobs(classes)
    pipeline = make_pipeline(preprocessing.StandardScaler(), estimator).fit(x, y)
    odds = np.exp(values([from_sklearn(pipeline).output], x)[0])
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), pipeline.predict_proba(x))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SVC(kernel="sigmoid"), "`sigmoid` kernel"),
        (DecisionTreeClassifier(), "not supported"),
        (make_pipeline(preprocessing.Normalizer(), SVC()), "Normalizer: this transformer"),
    ],
)
def test_what_is_not_supported_is_named(estimator, message):
    with pytest.raises(InputError, match="not a fitted"):
        from_sklearn(estimator)
    with pytest.raises(InputError, match=message):
        from_sklearn(estimator.fit(*blobs(2)))
