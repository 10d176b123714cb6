import json
import re

import numpy as np
import pytest

from neurop.errors import InputError
from neurop.io.athena import read_benchmark, read_coefficients, write_exchange_files

SAMPLE = np.arange(1, 25)
TABLE = np.stack(
    [0.85 * np.sin(0.37 * SAMPLE), 0.65 * np.cos(0.53 * SAMPLE + 0.2), 0.55 * np.sin(0.71 * SAMPLE + 0.4)], 1
).round(8)
ROWS = [f"{sample},{c1:.8f},{c2:.8f},{c3:.8f}" for sample, (c1, c2, c3) in enumerate(TABLE, 1)]
BODY = "\n".join(ROWS) + "\n"
BACKWARDS = "\n".join(",".join(row.split(",")[::-1]) for row in ROWS)
INDEXED = "".join(f"{sample},{c3:.8f},{c2:.8f},{c1:.8f}\n" for sample, (c1, c2, c3) in enumerate(TABLE, 1))
BENCHMARK = """fortran_rel_error_pct=77.329567
fortran_max_abs_error=9.997527E-01
final_state_1_pred=-1.00000000,ref=-1.00000000
final_state_2_pred=-.83518034,ref=.06042175
final_state_3_pred=1.00000000,ref=1.00000000
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "file.txt").write_bytes(text.encode(encoding))
        return tmp_path / "file.txt"

    return save


TABLES = {
    "comments": "# sample,c1,c2,c3\n" + BODY.replace("\n", " # checked, twice\n"),
    "shuffled": "\n".join(ROWS[::-1]),
    "windows": "\ufeff" + BODY.replace("\n", "\r\n"),
    "title and header": "Run 7,,,\n\nSample,C1,C2,C3\n" + BODY + ",,,\n",
    "semicolons and decimal commas": BODY.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": BODY.replace(",", "  ").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', BODY),
    "tabs": BODY.replace(",", "\t"),
    "padded": BODY.replace(",", ", "),
    "fortran": re.sub(r"0(\.\d+)", r"\1D+00", BODY),
    "columns named by a header": "c3,c2,c1,id\n" + BACKWARDS,
    "an index with no name, as from pandas": ",c3,c2,c1\n" + INDEXED,
    "an index with no cell, as from R": '"c3" "c2" "c1"\n' + INDEXED.replace(",", " "),
    "a last column with no name": "c3,c2,c1,\n" + BACKWARDS,
    "an index beside the samples": ",c3,c2,c1,Sample\n" + re.sub("(?m)^", "0,", BACKWARDS),
    "a column of notes": "sample;C_3;C_2;C_1;note\n" + INDEXED.replace(",", ";").replace("\n", ";ok\n"),
    "margins": ",sample,c3,c2,c1,\n" + re.sub("(?m)^(.+)$", r",\1,", INDEXED),
    "columns named by a comment": "# c3, c2, c1, sample\n" + BACKWARDS,
}


@pytest.mark.parametrize("form", TABLES)
def test_every_form_of_the_table_gives_the_same_values(saved, form):
    np.testing.assert_array_equal(read_coefficients(saved(TABLES[form])), TABLE)


@pytest.mark.parametrize("line", [1, 5])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{},0.1,0.2", "expected 4 values .* got 3"),
        ("{},0.1,0.2,0.3,0.4", "expected 4 values .* got 5"),
        ("{},0,1,0,2,0,3", "expected 4 values .* got 7"),
        ("{},0.1,,0.3", "a value is missing"),
        ("{},0.1,abc,0.3", "'abc' is not a finite number"),
        ("{},0.1,nan,0.3", "'nan' is not a finite number"),
        ("{},0.1,1e999,0.3", "'1e999' is not a finite number"),
        ("{},0.1,1_0,0.3", "'1_0' is not a finite number"),
        ("{};0.1;1,234;0.3", "mixes decimal points and commas"),
        ("one,0.1,0.2,0.3", "'one' is not a finite number"),
        ("{}.5,0.1,0.2,0.3", "whole number from 1 to 24"),
        ("25,0.1,0.2,0.3", "whole number from 1 to 24"),
    ],
)
def test_a_bad_row_is_named(saved, line, row, cause):
    rows = [*ROWS[: line - 1], row.format(line), *ROWS[line:]]
    with pytest.raises(InputError, match=f"file.txt, line {line}: .*{cause}"):
        read_coefficients(saved("\n".join(rows)))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS[:6] + ROWS[7:], "line 23: .* 23 of 24 rows; no row for sample 7"),
        ([*ROWS, ROWS[3]], "line 25: sample 4 appears twice"),
        ([*ROWS, "a,b,c,d"], "line 25: 'a' is not"),
        (["sample,c1,c2,c3"], "line 1: .* 0 of 24 rows"),
        ([], "the file is empty"),
    ],
)
def test_a_table_of_the_wrong_length_is_refused(saved, rows, cause):
    with pytest.raises(InputError, match=cause):
        read_coefficients(saved("\n".join(rows)))


@pytest.mark.parametrize("read", [read_coefficients, read_benchmark])
def test_an_unreadable_file_is_named(read, saved, tmp_path):
    with pytest.raises(InputError, match="absent: cannot be read"):
        read(tmp_path / "absent")
    with pytest.raises(InputError, match="not UTF-8"):
        read(saved(BODY, "utf-16"))


@pytest.mark.parametrize(
    "text",
    [
        BENCHMARK,
        "\ufeff" + BENCHMARK.upper().replace("\n", "\r\n\r\n"),
        BENCHMARK.replace("E-", "D-").replace("=", " = ").replace("state_", "state_  "),
        BENCHMARK.replace("state_", "state_00").replace(".", ","),
    ],
)
def test_every_form_of_the_benchmark_gives_the_same_values(saved, text):
    benchmark = read_benchmark(saved(text))
    assert (benchmark.relative_error_percent, benchmark.max_abs_error) == (77.329567, 0.9997527)
    assert benchmark.predicted.tolist() == [-1, -0.83518034, 1]
    assert benchmark.reference.tolist() == [-1, 0.06042175, 1]


def test_a_damaged_first_row_is_never_a_wrong_table(tmp_path):
    path = tmp_path / "table.csv"
    for text, cause in [
        ("\n".join(["one,0.1,x,y", *ROWS[1:]]), "no row for sample 1"),
        ("\n".join(["sample,c3,c2,cl", *ROWS]), "must name c1, c2 and c3"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_coefficients(path)


def test_a_benchmark_may_have_any_number_of_points(saved):
    more = "".join(f"final_state_{point}_pred={point}.0,ref=1.\n" for point in range(4, 1201))
    assert read_benchmark(saved(BENCHMARK + more)).predicted[3:].tolist() == list(range(4, 1201))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("-.83518034", "NaN", "line 4: 'nan' is not a finite number"),
        ("77.329567", "*********", r"line 1: '\*+' is not a finite number"),
        (",ref=.06042175", "", "line 4: expected .*ref=Y"),
        (".06042175", "", "line 4: a value is missing"),
        (".06042175", ".06042175,.5", "line 4: .* is not a finite number"),
        ("state_2", "state_1", "line 4: expected point 2, got point 1"),
        ("final_state_2", "# final_state_2", "line 5: expected point 2, got point 3"),
        ("max_abs_error", "rel_error_pct", "line 2: fortran_rel_error_pct appears twice"),
        ("fortran_max", "# fortran_max", "line 5: the file ends without fortran_max_abs_error"),
        ("final_state", "# final_state", "ends without final_state_1_pred"),
    ],
)
def test_a_bad_benchmark_line_is_named(saved, old, new, cause):
    with pytest.raises(InputError, match=f"file.txt, .*{cause}"):
        read_benchmark(saved(BENCHMARK.replace(old, new)))


def test_exchange_files(tmp_path):
    write_exchange_files(tmp_path / "new", np.float32([[-1, 0.1, 1]]), [-1, 0.25, 1], np.float32(12.5), 0.15)
    assert (tmp_path / "new/python_final_state.csv").read_text() == "-1.000000000\n0.100000001\n1.000000000\n"
    assert json.loads((tmp_path / "new/python_benchmark.json").read_text()) == {
        "python_rel_error_pct": 12.5,
        "python_max_abs_error": 0.15,
        "python_final_checksum": pytest.approx(0.1),
        "reference_final_checksum": 0.25,
    }


def test_athenas_own_files(outside_data):
    np.testing.assert_allclose(
        read_coefficients(outside_data / "athena/rollout_coeffs.csv"), TABLE, atol=1e-7
    )
    for epochs in 0, 20, 600:
        run = read_benchmark(outside_data / f"athena/fortran_benchmark_{epochs}_epochs.txt")
        error = run.predicted - run.reference
        assert run.max_abs_error == pytest.approx(np.abs(error).max(), rel=1e-5)
        relative = np.linalg.norm(error) / np.linalg.norm(run.reference)
        assert run.relative_error_percent == pytest.approx(100 * relative, rel=1e-5)
