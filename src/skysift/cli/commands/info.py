"""The `info` command."""

from typing import TYPE_CHECKING, Annotated

import typer

import skysift
from skysift.cli import options as o
from skysift.cli.cards import print_card, print_card_details
from skysift.cli.console import print_table, run_command
from skysift.errors import SkysiftError
from skysift.formatting import UNKNOWN_PRIORS, format_priors

if TYPE_CHECKING:
    from skysift.api.info import ModelInfo, TableInfo


def info(
    source: Annotated[str, typer.Argument(metavar="MODEL|TABLE", help="A model's name or file, or a table.")],
    columns: o.Columns = None,
    methods: Annotated[bool, o.make_option(None, "Print a methods paragraph with BibTeX.", "--methods")] = False,
    json: o.Json = False,
) -> None:
    """Print a model's card, or what was recognised in a table."""
    if methods and json:
        raise SkysiftError("--methods prints text. Omit --json.")
    with run_command(skysift.info, {"source": source, "columns": columns, "json": json}) as result:
        from skysift.api.info import ModelInfo

        if methods:
            print(result.format_methods())
        elif isinstance(result, ModelInfo):
            _print_model_info(result)
        else:
            _print_table_info(result)


def _print_model_info(model: "ModelInfo") -> None:
    from skysift.preprocessing.features import list_required_quantities

    print(f"{model.name}: {model.recipe.description}")
    print(f"Hash {model.hash}, format {model.format}, made by skysift {model.card.skysift_version}")
    print(f"Needs: {', '.join(list_required_quantities(model.recipe))}")
    if model.recipe.optional:
        print(f"Also uses: {', '.join(model.recipe.optional)}")
    if (off_model := model.recipe.off_model) and off_model.within:
        print(f"Valid only where {off_model.within}")
    print_card(model.card)
    print_card_details(model.card)


def _print_table_info(table: "TableInfo") -> None:
    print(f"{table.name}: {table.rows:,} rows, {len(table.columns):,} columns")
    print("Surveys:", ", ".join(f"{key} ({name})" for key, name in table.surveys.items()) or "none recognised")
    print(f"Position: {', '.join(table.position) if table.position else 'none recognised'}")
    print(f"Shipped models that fit: {', '.join(table.models) or 'none'}")
    for quantity, candidates in table.ambiguous.items():
        print(f"Ambiguous: {quantity} could be {' or '.join(candidates)}")
    if model := table.record.get("model"):
        priors = format_priors(table.record.get("priors") or UNKNOWN_PRIORS)
        print(f"Classified by {model['name']} ({model['hash'][:12]}) with priors {priors}")
    quantities = {column: quantity for quantity, column in table.quantities.items()}
    rows = ([name, dtype, table.units.get(name, ""), quantities.get(name, "")] for name, dtype in table.columns.items())
    print_table(["Column", "type", "unit", "read as"], rows, align_right=False)
