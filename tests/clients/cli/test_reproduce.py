import re

import pytest

from tests.commands import run


def test_it_prints_each_study_and_draws_it(tmp_path):
    printed = run("reproduce", "--runs", 2, "--samples", 5000, "--report", tmp_path / "out.html")
    errors = dict(re.findall(r"(?m)^(.+?) +raw +([\d.e+]+)", printed))
    assert len(errors) == 5
    assert min(errors, key=lambda name: float(errors[name])) == "thetahat's default learner"
    assert re.search(r"fading .* 0\.[0-4]\d* +assured\ndying .* not assured", printed)
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert page.count('class="plotly-graph-div"') == 13
    assert "<script src" not in page


def test_a_report_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    with pytest.raises(ValueError, match="cannot be written"):
        run("reproduce", "--report", tmp_path / "absent" / "out.html")
