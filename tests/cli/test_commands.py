import inspect
import json
import subprocess
import sys

import polars as pl
import pytest

import skysift
from skysift.cli.main import app

COMMANDS = {command.callback.__name__: command.callback for command in app.registered_commands}


def parse_class_table(stdout):
    """Return {class: (row count, percentage)} from the printed table of rows by class."""
    rows = [line.split() for line in stdout.splitlines()]
    start = rows.index(["Class", "rows", "share"]) + 1
    return {name: (count, percentage) for name, count, percentage in rows[start : rows.index(["Flag", "rows"])]}


@pytest.mark.parametrize(
    ("magnitudes", "expected"),
    [
        ([12.03, 12.02, None], {"star": ("2", "100.0%"), "galaxy": ("0", "0.0%"), "quasar": ("0", "0.0%")}),
        ([None, None, None], {"star": ("0", "–"), "galaxy": ("0", "–"), "quasar": ("0", "–")}),
    ],
    ids=["empty classes", "no classified rows"],
)
def test_classify_and_report_print_the_same_class_table(magnitudes, expected, run_cli, tmp_path):
    input_path, output_path = tmp_path / "input.parquet", tmp_path / "classified.parquet"
    columns = {"ra": [10.0, 20.0, 30.0], "dec": [5.0] * 3, "w1mpro": magnitudes, "w2mpro": magnitudes}
    pl.DataFrame(columns).cast(pl.Float64).write_parquet(input_path)
    for arguments in (["classify", input_path, "-o", output_path], ["report", output_path]):
        exit_code, stdout, stderr = run_cli(*arguments)
        assert exit_code == 0, stderr
        assert parse_class_table(stdout) == expected


@pytest.mark.parametrize("name", COMMANDS)
def test_command_parameters_match_the_python_function(name):
    """`run_command` forwards parameters by name, which mypy cannot check."""
    parameters = dict(inspect.signature(COMMANDS[name]).parameters)
    del parameters["json"]
    parameters.pop("methods", None)
    functions = {
        "selection_function": "fit_selection_function",
        "explain": "explain_sources",
        "compare": "compare_classifications",
    }
    signature = inspect.signature(getattr(skysift, functions.get(name, name)))
    signature.bind(**parameters)
    for key, parameter in parameters.items():
        if parameter.default is not parameter.empty:
            assert str(parameter.default) == str(signature.parameters[key].default), key


def test_json_replaces_the_text_output_and_keeps_the_notes(kurcz_model, run_cli):
    _, text_stdout, text_stderr = run_cli("info", kurcz_model)
    exit_code, stdout, stderr = run_cli("info", kurcz_model, "--json")
    assert text_stdout.startswith("kurcz2016: ")
    assert exit_code == 0
    assert stderr == text_stderr == f"Note: {json.loads(stdout)['notes'][0]}\n"


def test_help_lists_the_commands_in_order(run_cli):
    lines = run_cli("--help")[1].partition("Commands:\n")[2].splitlines()
    expected = (
        "classify train match label select selection-function spin study explain compare validate report fetch run"
    )
    expected += " demo recipes info"
    assert " ".join(line.split()[0] for line in lines) == expected


def test_help_imports_neither_polars_nor_numpy():
    program = (
        "import sys; from skysift.cli.main import app;"
        "app(['classify', '--help'], standalone_mode=False);"
        "assert not {'polars', 'numpy'} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
