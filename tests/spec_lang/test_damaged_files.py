"""Good files with a word changed. Each is read, or refused with a place and a fix."""

import random
import re

import pytest
from support.seeds import seeded
from support.theories import linear_model, theory

from caisar.models.readers import read_model
from caisar.models.tables import read_dataset
from caisar.nir.errors import InputError
from caisar.spec_lang.compiler import compile_theory
from caisar.spec_lang.vnnlib import compile_vnnlib

MODEL = linear_model([[1], [2]])
FILES = {
    "why": (
        theory(r"""forall x. has_length x 1 -> abs x[0] .<= (0.5:t) ->
            let y = read_model "m" @@ x in
            numof (fun i -> y[i] .> (1.0:t)) 0 2 < 1 \/ not y[0] = y[1] ./ (2.0:t)"""),
        lambda path: compile_theory(path, {}, resources={"m": MODEL}),
    ),
    "vnnlib": (
        "(declare-const X_0 Real) (declare-const Y_0 Real) (declare-const Y_1 Real)\n"
        "(assert (<= 0 X_0 1)) (assert (or (> X_0 0.5) (not (= (* 2 Y_0) (/ Y_1 3)))))",
        lambda path: compile_vnnlib(path, MODEL),
    ),
    "ovo": ("inputs 1\ndivide 1 2\novo 1 2\nrbf 0.5\na 1\nb 1\n1 -1\n0 1\n0.25\n", read_model),
    "nnet": ("1,1,1,1\n1,1\n0\n100\n300\n200,0\n100,1\n2\n0\n", read_model),
    "csv": ('title\nlabel;a;b\n1;0,5;2\n0;"1,25";3\n', read_dataset),
}
ODD = ["", "0", "-1", "1e999", "nan", "99999999999", '"', "(", ")", "\n", "\0", "é"]


@seeded(1)
@pytest.mark.parametrize("suffix", FILES)
def test_a_damaged_file_is_read_or_refused_with_a_fix(suffix, seed, tmp_path):
    (text, read), path, rng = FILES[suffix], tmp_path / f"file.{suffix}", random.Random(seed)
    path.write_text(text, "utf-8")
    read(path)
    words, refusals = re.findall(r"(?s)[\w.]+| +|.", text), []
    for _ in range(100):
        place = rng.choice([i for i, word in enumerate(words) if word.strip(" ")])
        word = rng.choice(rng.choice([ODD, words]))
        path.write_text("".join([*words[:place], word, *words[place + 1 :]]), "utf-8")
        try:
            read(path)
        except InputError as error:
            refusals.append(error)
    assert refusals
    assert [str(error) for error in refusals if not (error.fix and path.name in error.place)] == []
