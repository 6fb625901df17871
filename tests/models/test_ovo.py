import numpy as np
import pytest

from caisar.models.ovo import read_ovo, read_svm, write_ovo
from caisar.nir.errors import InputError
from caisar.nir.evaluate import values

THREE = "ovo 1 3\nlinear\na 1\nb 1\nc 1\n1 -1 -2\n2 3 -3\n1\n2\n3\n0.5 -1 0\n"


def saved(tmp_path, text):
    (tmp_path / "model.ovo").write_bytes(text.encode())
    return tmp_path / "model.ovo"


def test_duels_add_both_classes_coefficients(tmp_path):
    svm = read_svm(saved(tmp_path, THREE))
    assert values([svm.duels()], [10.0])[0].tolist() == [[-10 + 0.5, -40 - 1, -30]]


def test_scores_are_wins_minus_losses_and_a_zero_duel_counts_for_nobody(tmp_path):
    model = read_ovo(saved(tmp_path, THREE))
    assert values([model.output], [[10.0], [0.0]])[0].tolist() == [[-2, 0, 2], [0, -1, 1]]


def test_of_two_classes_output_zero_is_listed_second(tmp_path):
    model = read_ovo(saved(tmp_path, "ovo 1 2 linear yes 1 no 2 -1 -1 2 -1 -2 1 0"))
    assert model.class_names == ("no", "yes")
    assert values([model.output], [1.0])[0].tolist() == [[-1, 1]]


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("polynomial 2.0 1", 49),
        ("poly gamma 0.5 3 1", 64),
        ("RBF 0.25", np.exp(-0.25)),
        ("rbf gamma 2", np.exp(-2)),
    ],
)
def test_kernels_are_read(tmp_path, kernel, expected):
    svm = read_svm(saved(tmp_path, f"ovo 1 2 {kernel} a 1 b 0 1 3 0"))
    assert values([svm.duels()], [2.0])[0].item() == pytest.approx(expected)


def test_line_breaks_mean_nothing(tmp_path):
    clean = read_ovo(saved(tmp_path, THREE))
    assert read_ovo(saved(tmp_path, "\ufeff" + "\r\n\t".join(THREE.split()) + "\xa0")) == clean


def test_a_written_file_reads_back_the_same(tmp_path):
    text = 'inputs 2 names "in come" ovo select 1 1 divide 1 0.1 ovo 1 2 poly gamma 0.3 2 1 '
    svm = read_svm(saved(tmp_path, text + '"very bad" 1 good 0 0.1 0.7 -0.3'))
    write_ovo(svm, tmp_path / "again.ovo")
    again = read_ovo(tmp_path / "again.ovo")
    assert again == svm.graph()
    assert (again.feature_names, again.class_names) == (("in come", "ovo"), ("good", "very bad"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends before the header"),
        ("ovr 1 2", "expected the word `ovo`"),
        (THREE.replace("linear", "sigmoid"), "ovo:2: unknown kernel `sigmoid`"),
        (THREE.replace("linear", "poly 2.5 0"), "the degree is 2.5"),
        (THREE.replace("linear", "rbf 0"), "gamma is 0"),
        (THREE.replace("b 1", "a 1"), "`a` is listed twice"),
        (THREE[:-11], "support vectors run out after 2 of 3 numbers: the file is 4 short"),
        (THREE[:-2], "intercepts run out after 2 of 3"),
        (THREE + "1 2", "2 numbers are left"),
        (THREE.replace("0.5", "0,5"), "ovo:11: one of the intercepts is `0,5`"),
        (THREE.replace("-3", "nan"), "ovo:7: one of the dual coefficients is `nan`"),
        (THREE.replace("a 1", "a 1000000000"), "dual coefficients run out after 12 of"),
        ("inputs 1 divide 1 0 " + THREE, "`divide` has a zero"),
        ("inputs 2 " + THREE, "takes 1 features, but the lines above give 2"),
    ],
)
def test_a_faulty_file_gets_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_ovo(saved(tmp_path, text))
