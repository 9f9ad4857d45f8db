import json
import signal

import numpy as np
import pandas as pd
import pytest

from stepswarm.envs.programs.search.synthesis import Synthesis
from stepswarm.envs.sheets import read_sheet
from stepswarm.scripts.benchmarks import formulas
from stepswarm.scripts.main import main

ROWS = [
    (mass, speed, mass * speed**2 / 2) for mass in (1.5, 2.25, 3.0, 4.5) for speed in (0.5, 1.0, 2.5, 7.0)
]
CLEAN = "mass,é %,E\n" + "".join(f"{mass},{speed},{energy}\n" for mass, speed, energy in ROWS)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(text, line, code=0):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        assert main(["synthesize", "data.csv", *line.split()]) == code
        printed = capsys.readouterr()
        return printed.err if code else json.loads(printed.out) if "--json" in line else printed.out

    return command


def test_a_formula_is_found_saved_drawn_and_applied(run, tmp_path):
    printed = run(CLEAN, "--target E --save p.json --plot fit.png --export f.py --export f.tex")
    assert printed.startswith("E = 0.5*`é %`**2*mass\n")
    assert "Held-out loss 0, rmse 0, on 4 rows" in printed
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert "def formula(mass, é)" in (tmp_path / "f.py").read_text(encoding="utf-8")
    assert run("note;É %;Mass\nfirst;2;3\n\nsecond;1;0,5\n", "--apply p.json") == "row,E\n2,6.0\n4,0.25\n"
    assert "no column 'mass'" in run("é %,weight\n1,2\n", "--apply p.json", 2)


def test_words_are_classified_and_stay_text(run):
    labels = ["=big" if energy > 4 else "small" for *_, energy in ROWS] * 4
    text = "m,v,kind\n" + "".join(
        f"{m},{v},{label}\n" for (m, v, _), label in zip(ROWS * 4, labels, strict=True)
    )
    assert "row 66, column 'kind' is 'SMALL'" in run(text + "1.5,0.5,SMALL\n", "--target kind", 2)
    result = run(text, "--target kind --max-rounds 2 --save p.json --plot p.svg --json")
    assert (result["classes"], result["held_out_accuracy"]) == (["=big", "small"], 1)
    assert run("m,v\n4.5,7\n", "--apply p.json") == "row,kind\n2,'=big\n"


def test_the_search_never_sees_the_held_out_rows(run, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "stepswarm.envs.programs.search.requests.Synthesis",
        lambda data, **options: seen.append(data) or Synthesis(data, **options),
    )
    assert run(CLEAN, "--target E --json")["held_out_rows"] == len(ROWS) - seen[0].n_rows == 4


def test_ctrl_c_gives_the_best_so_far(run, monkeypatch):
    monkeypatch.setattr(Synthesis, "_run_round", lambda *_: signal.raise_signal(signal.SIGINT))
    result = run(CLEAN, "--target E --time-limit 9999 --json")
    assert result["interrupted"]
    assert 0 < result["loss"] < 0.5


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        "Values of E by mass, 2024\n\n" + CLEAN.replace("\n", "\n,,\n"),
        "sep=|\n" + CLEAN.replace(",", " | "),
        CLEAN.replace("\n", ",\n") + CLEAN.split("\n")[0],
        "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
        "".join('"' + '","'.join(line.split(",")).replace(".", ",") + '"\n' for line in CLEAN.splitlines()),
        CLEAN.replace("é %", '"é %"').replace(",", "   "),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text.encode())
    sheet = read_sheet(tmp_path / "data.csv", ["e"])
    assert sheet.names == ["mass", "é %", "E"]
    assert np.column_stack([sheet.numbers(name) for name in sheet.names]).tolist() == list(map(list, ROWS))


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("1.234;0,5", None, 1234),
        ("1.234;0.5", None, 1.234),
        ("1,234;2", ",", 1.234),
        ("1,234.5;2", None, 1234.5),
    ],
)
def test_thousands_and_decimals_are_told_apart_by_evidence(tmp_path, text, decimal, value):
    (tmp_path / "data.csv").write_text(f"a;b\n{text}\n")
    assert read_sheet(tmp_path / "data.csv", ["a"], decimal=decimal).numbers("a") == [value]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("title\nx,y\n1,2\n,3\n4,5\n", "", "row 4, column 'x' is empty"),
        ("x,y\n1,2\n\n3,n/a\n4,5\n", "", "row 4, column 'y' is 'n/a'"),
        ("x,y\n1,2\ninf,3\n4,5\n", "", "row 3, column 'x' is 'inf'"),
        ("id,x,y\na,1,2\nb,2,3\nc,4,5\n", "", "--ignore"),
        ("x;y\n1,234;2\n2;3\n4;5\n", "", "--decimal"),
        ("x,y\n1,5,2\n2,3\n4,5\n", "", "row 2 has more cells"),
        ("x,x,y\n1,2,3\n", "", "two columns named 'x'"),
        ("a,b\n1,2\n", "", "no column 'y'; its columns are 'a', 'b'"),
        ("x,y\n1,2\n", "", "at least 3 rows"),
        ("x,y\n", "", "no rows"),
        ("y\n1\n2\n3\n", "", "no column to build"),
        ("", "", "is empty"),
        ("x,y\n1,2\n2,3\n4,5\n", "--save data.csv", "would overwrite"),
        ("x,y\n1,2\n2,3\n4,5\n", "--operations sine", "did you mean 'sin'"),
    ],
)
def test_mistakes_get_one_line(run, text, line, message):
    assert message in run(text, f"--target y {line}", 2).splitlines()[-1]


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("x,y\n1,7.5\n2,7.5\n3,7.5\n", "y = 7.5"),
        ("x,c,y\n1,4,3\n2,4,5\n3,4,7\n5,4,11\n", "y = 2*x + 1"),
        ("c,y\n1,1\n1,2\n1,3\n", "y = 2"),
    ],
)
def test_constant_columns_and_few_rows(run, text, formula):
    assert run(text, "--target y --max-rounds 4 --json")["formula"] == formula


def test_the_formula_benchmark_in_miniature(tmp_path, capsys):
    header = "Filename,Formula,v1_name,v1_low,v1_high,v2_name,v2_low,v2_high\n"
    (tmp_path / "list.csv").write_text(header + "one,-2*pi*a/sqrt(b),a,1,5,b,1,5\n")
    formulas.main([str(tmp_path / "list.csv"), "--methods", "stepswarm", "no-cloning"])
    assert capsys.readouterr().out.count("missed: none") == 2


def table(**columns):
    return "".join(",".join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])


def test_repeated_rows_stay_on_one_side_of_the_split(run):
    noise = np.tile(np.random.default_rng(0).uniform(1, 3, (12, 4)), (8, 1))
    result = run(table(**dict(zip("abcy", noise.T, strict=True))), "--target y --max-rounds 6 --json")
    assert (result["held_out_rows"], (result["held_out_loss"] or np.inf) > 0.1) == (24, True)


def test_the_saved_formula_is_fitted_on_all_rows_and_defined_on_them(run):
    x = np.arange(1.0, 13)
    y = 2.3 * x + 7.7 + np.random.default_rng(24).normal(size=12)
    run(table(x=x, y=y), "--target y --max-rounds 2 --save law.json")
    errors = y - run(table(x=x), "--apply law.json --json")["predictions"]
    assert errors @ errors < 1.001 * np.polyfit(x, y, 1, full=True)[1][0]
    x = np.arange(40.0)
    y = 10 * x / (5 + x) + np.random.default_rng(1).normal(0, 0.2, 40)
    run(table(x=x, y=y), "--target y --max-rounds 4 --seed 1 --save law.json")
    assert None not in run(table(x=x), "--apply law.json --json")["predictions"]


def test_names_that_differ_in_case_are_never_merged(run):
    big, small = np.random.default_rng(0).uniform(1, 5, (2, 40))
    run(table(M=big, m=small, y=3 * big), "--target y --save law.json")
    assert "no column 'M'" in run(table(m=[2, 4]), "--apply law.json", 2)
    genes = table(x=big, y=np.array(["aa", "Aa", "AA"])[big.astype(int) % 3])
    assert run(genes, "--target y --max-rounds 1 --task classification --json")["classes"] == [
        "AA",
        "Aa",
        "aa",
    ]


def test_comments_are_skipped_and_a_spreadsheets_errors_are_not(run):
    assert run("# made by hand\n# " + CLEAN + "# 1,2,3\n", "--target E --json")["held_out_loss"] < 1e-20
    assert "'#DIV/0!', not a finite number" in run(CLEAN + "#DIV/0!,1,1\n", "--target E", 2)


FORM = "--target E --form a*mass*`é%`**b --json"
TIGHT = CLEAN.replace("é %", "é%")


def values(result):
    return {name: each["value"] for name, each in result["constants"].items()}


@pytest.mark.parametrize("suffix", [".csv.gz", ".csv.zip", ".csv.bz2", ".csv.xz", ".xlsx"])
def test_workbooks_and_compressed_files_are_read(tmp_path, suffix):
    frame, path = pd.DataFrame(np.array(ROWS) / 3, columns=["m", "v", "E"]), tmp_path / f"data{suffix}"
    if suffix == ".xlsx":
        frame.to_excel(path, index=False, startrow=2, startcol=1)
    else:
        frame.to_csv(path, index=False)
    sheet = read_sheet(path, ["E"])
    np.testing.assert_allclose(sheet.numbers("E"), frame["E"], rtol=1e-15)
    assert sheet.cells.index[0] == (4 if suffix == ".xlsx" else 2)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(ValueError, match="is damaged"):
        read_sheet(path, ["E"])


def test_the_size_limit_holds_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr("stepswarm.envs.sheets.MAX_BYTES", 5000)
    pd.DataFrame({"a": np.ones(5000), "b": 2}).to_csv(tmp_path / "data.csv.gz", index=False)
    with pytest.raises(ValueError, match="over the limit"):
        read_sheet(tmp_path / "data.csv.gz", ["a"])


@pytest.mark.parametrize("marks", [",.", ";,", " .", "\t,"])
def test_a_file_with_no_header_keeps_its_first_row(run, marks):
    text = CLEAN.split("\n", 1)[1].translate(str.maketrans(",.", marks))
    assert "--no-header" in run(text, "--target x3", 2)
    result = run(text, "--no-header --target x3 --form a*x1*x2**2 --json")
    assert (result["training_rows"], values(result)) == (len(ROWS), {"a": 0.5})
    assert "--skip-rows" in run("A title\n" + text, "--no-header m v E --target E", 2)
    assert run("A title\n" + text, "--skip-rows 1 --no-header m v E --target E").startswith("E = 0.5*m*v**2")


def test_missing_values_are_dropped_on_request_and_counted(run):
    text = TIGHT + "1,,2\n2,3,NA\n#N/A,1,1\n"
    assert "row 18, column 'é%' is empty; --drop-missing" in run(text, FORM, 2)
    result = run(text, FORM + " --drop-missing")
    assert (result["dropped_rows"], values(result)) == (3, {"a": 0.5, "b": 2})


def test_ordered_rows_are_held_out_from_the_end(run):
    text = "t,y\n" + "".join(f"{t},{2 * t + 100 * (t > 15)}\n" for t in range(1, 21))
    result = run(text, "--target y --ordered --max-rounds 1 --json")
    assert (result["rmse"], result["held_out_rmse"]) == pytest.approx((0, 100), abs=1e-9)


def test_error_bars_weigh_the_rows_and_are_no_input(run, tmp_path):
    text = "x,y,s\n1,2.1,0.1\n2,3.9,0.1\n3,6,0.1\n4,80,1000\n"
    assert values(run(text, "--target y --sigma s --form a*x --plot p.png --json")) == {
        "a": pytest.approx(27.9 / 14, rel=1e-5)
    }
    assert "standard error" in run(text, "--target y --sigma s --form a*x")
    assert "row 5, column 's' is 0" in run(text.replace("1000", "0"), "--target y --sigma s", 2)


def test_sizes_that_fit_equally_well_are_named(run):
    rng = np.random.default_rng(0)
    text = "x,y\n" + "".join(f"{x},{x**1.2 + rng.normal(0, 0.3)}\n" for x in np.linspace(1, 4, 16))
    assert "fit about equally well" in run(text, "--target y --max-rounds 4")


def test_a_saved_program_is_a_warm_start(run):
    run(TIGHT, FORM + " --save p.json")
    assert run(TIGHT, "--target E --warm-start p.json --time-limit 0.001 --json")["loss"] < 1e-20


def test_units_come_from_the_flag_and_from_headers(run, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "stepswarm.envs.programs.search.requests.Synthesis",
        lambda data, **options: seen.append(data) or Synthesis(data, **options),
    )
    text = CLEAN.replace("mass,é %", "mass [kg],v")
    assert run(text, "--target E --units V=m/s,E=J").startswith("E = 0.5*`mass [kg]`*v**2\n")
    assert seen[0].dimensions.tolist() == [[0, 1, 0], [1, 0, -1], [2, 1, -2]]
    assert "units names 'w'" in run(text, "--target E --units w=m", 2)
    assert "'knots_per_day' for 'v'" in run(text, "--target E --units v=knots_per_day", 2)
    assert "--units takes COLUMN=UNIT" in run(text, "--target E --units kg", 2)
