import gzip
import io

import numpy as np
import pytest

from caisar.models.tables import as_dataset, read_dataset
from caisar.nir.errors import InputError

FEATURES = [[0.5, -1.25, 3.0], [0.1, 2.0, 1e-3]]
CLEAN = "7,0.5,-1.25,3\n2,0.1,2,1e-3\n"


def read(tmp_path, content, label=None, name="rows.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(path, label)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "# 2 3\n" + CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n\n,,,\n"),
        CLEAN.replace("-1", "\N{MINUS SIGN}1"),
        "My rows, 2024\n\nlabel,a,b,c\n" + CLEAN,
        "My rows,,,\n" + CLEAN,
        "# y,a,b,c\n" + CLEAN,
        "y,a,b,c\n,m,kg,(s)\n" + CLEAN,
        "label,0,1,2\n" + CLEAN,
        'label,"a\nb","c,d",e\n' + CLEAN,
        '"7.0","0,5","-1,25","3"\n"2.0","0,1","2","0,001"',
        ",label,a,b,c\n0,7,0.5,-1.25,3\n1,2,0.1,2,1e-3\n",
        ",0,1,2,3\n0,7,0.5,-1.25,3\n1,2,0.1,2,1e-3\n",
        "a,b,c,Label\n0.5,-1.25,3,7\n0.1,2,1e-3,2.000e+00\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    dataset = read(tmp_path, text)
    assert dataset.labels == ("7", "2")
    assert dataset.features.tolist() == FEATURES


@pytest.mark.parametrize("label", ["Risk", "risk", "2"])
def test_the_label_column_can_be_chosen(tmp_path, label):
    dataset = read(tmp_path, "age,Risk,debt\n30,good,0.5\n\n41,bad,2\n", label)
    assert (dataset.labels, dataset.columns) == (("good", "bad"), ("age", "debt"))
    assert dataset.lines == (2, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row"),
        ("label,a\n", "no row"),
        (CLEAN + "1,nan,2,3\n", r"csv:3: column 2 has `nan`"),
        (CLEAN + "1,1e999,2,3\n", r"csv:3: column 2 has `1e999`"),
        (CLEAN + "1,½,2,3\n", r"csv:3: column 2"),
        (CLEAN + "1,,2,3\n", r"csv:3: column 2 is empty"),
        (CLEAN + "1,2,3\n", r"csv:3: the table has 4 columns, but this row has 3"),
        ("1,2,3\n" + CLEAN, r"csv:1: the table has 4 columns"),
        ("1,x,2,3\n" + CLEAN, r"csv:1: column 2 has `x`"),
        (CLEAN + "#N/A,1,2,3\n", r"csv:3: the label is missing"),
        (CLEAN + "Total,1,2,3\n", r"csv:3: `Total` sums up"),
        ("0.5,1.5,7\n", r"csv:1: the first column should hold the label"),
        ("a,b,risk\n1,2,good\n", r"(?s)column `risk` has `good`.*holds the labels"),
        ("a,b,target\n1,2,0\n", r"labels seem to be in column `target`"),
        ("0," * 30 + "7\n" + "0," * 30 + "2\n", r"labels seem to be in the last column"),
        ("0," + "0.5," * 30 + "7\n", r"labels seem to be in the last column"),
        ('1,"1,234",2\n', r"decimals or thousands"),
        ("1;1,5;1.200\n", r"decimals or thousands"),
        ("1;950;3\n0;1.200;4\n", r"csv:2: the point in `1.200` may mark decimals or thousands"),
        ('1,"1,200.5",2\n', r"without thousands separators"),
        ("0,1,2,3\n7.0,0.5,1.0,3.0\n", r"csv:1: this row may only number the columns"),
    ],
)
def test_a_faulty_file_gets_its_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_cells_denote_the_nearest_float(tmp_path):
    rng = np.random.default_rng(0)
    cells = [f"{x:.25e}" for x in rng.normal(size=300) * 10.0 ** rng.integers(-320, 300, 300)]
    cells += ["9007199254740993", "9007199254740993.0000000000000000001", "2.4703282292062328e-324"]
    dataset = read(tmp_path, gzip.compress(",".join(["1", *cells]).encode()), name="rows.csv.gz")
    assert dataset.features[0].tolist() == [float(cell) for cell in cells]


def saved(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def test_numpy_files_are_read(tmp_path):
    table = saved(np.save, np.column_stack([[7, 2], FEATURES]))
    archive = saved(np.savez, X=np.reshape(FEATURES, (2, 1, 3)), y=[7, 2])
    for content, name in [(table, "a.npy"), (archive, "a.npz")]:
        dataset = read(tmp_path, content, name=name)
        assert (dataset.labels, dataset.features.tolist()) == (("7", "2"), FEATURES)


def test_pickles_and_false_sizes_are_refused(tmp_path):
    pickled = saved(np.save, np.array([[1, None]], dtype=object))
    inflated = saved(np.save, np.zeros((2, 2))).replace(
        b"(2, 2), }         ", b"(2, 9999999999), }"
    )
    for content in (pickled, inflated, b"junk"):
        with pytest.raises(InputError, match="NumPy file"):
            read(tmp_path, content, name="a.npy")


def test_frames_keep_their_column_names():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"age": [30, 41], "risk": ["good", "bad"], "debt": [0.1, 2.0]})
    for dataset in (as_dataset(frame, "risk"), as_dataset(frame[["age", "debt"]], frame.risk)):
        assert (dataset.labels, dataset.columns) == (("good", "bad"), ("age", "debt"))
        assert dataset.features.tolist() == [[30, 0.1], [41, 2]]


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        ([[1.0, np.nan]], [0], "row 0: feature 1 is `nan`"),
        ([[1.0], [1.0, 2.0]], [0, 1], "differ in length"),
        ([[1.0], [2.0]], np.eye(2), "one label for each row"),
        ([1.0, 2.0], [0], "rows of features"),
    ],
)
def test_faulty_arrays_get_their_cause(features, labels, message):
    with pytest.raises(InputError, match=message):
        as_dataset(features, labels)
