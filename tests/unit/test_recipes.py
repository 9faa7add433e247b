"""docs/recipes.md says only what a GPU test runs."""

import re

from tests.gpu import mojo
from tests.gpu.recipes import RECIPES
from tests.support.build import ROOT

PAGE = (ROOT / "docs/recipes.md").read_text()


def test_each_row_has_a_case_and_each_case_a_row():
    rows = set(re.findall(r"(?m)^\| (.+?) \|", PAGE)) - {"Symptom", "---"}
    assert rows == {recipe.symptom for recipe in RECIPES} | {mojo.SYMPTOM}


def test_whoever_is_told_of_the_async_backend_is_told_what_it_loses():
    readme = (ROOT / "README.md").read_text()
    for paragraph in re.split(r"\n\n|\n(?=\|)", f"{PAGE}\n{readme}"):
        if "backend:cudaMallocAsync" in paragraph:
            for loss in "tensor sharing", "compiled graphs", "memory pools", "snapshots":
                assert loss in " ".join(paragraph.split())
