"""Separate two classes with a Fisher discriminant.

Give one FILE with a --label column, or the signal's FILE and the background's B_FILE.
A COL is a name from the header, or a position from 1. A FORMULA may also be a COL.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from Fisher import Fisher
from pmlfit import InputError, save
from pmlfit._console import print_json
from pmlfit._formatting import format_plus_minus, format_table
from pmlfit._typing import TimeOrigin
from pmlfit.cli import arguments
from pmlfit.cli.arguments import open_table
from pmlfit.cli.usage_summary import summarise_usage
from pmlfit.plotting import discriminant, style
from pmlfit.separation.evaluation import ClassifierEvaluation
from pmlfit.separation.events import WeightedSample
from pmlfit.separation.roc import RocCurve
from pmlfit.tables.input_schema import InputSchema
from pmlfit.tables.labelled_samples import EventTable, match_events, select_events
from pmlfit.validation import scalars
from pmlfit.validation.dataframes import ColumnNames

FOLD_COUNT = 5  # each training keeps 80% of the events, and the command stays quick


@dataclass(frozen=True, eq=False)
class LabelledSamples:
    """The events of classes A and B, and a summary of the rows and columns that they came from."""

    A: WeightedSample
    B: WeightedSample
    classes: ColumnNames
    features: ColumnNames
    units: Mapping[str, str]
    clocks: Mapping[str, TimeOrigin]
    text: str
    summary: dict[str, Any]  # `text` as JSON fields


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("b_file", metavar="B_FILE", nargs="?", help="class B, if FILE is all A")
    parser.add_argument("--label", metavar="COL", help="each row's class, in a single file")
    parser.add_argument("--classes", metavar=("A", "B"), nargs=2, help="the two labels to use")
    parser.add_argument("--x", metavar="FORMULA", nargs="+", action="extend", help="the features")
    parser.add_argument("--weight", metavar="FORMULA", help="each event's weight")
    parser.add_argument("--where", metavar="CONDITION", help="use only these rows, as in 'pt>20'")
    cut = parser.add_mutually_exclusive_group()
    cut.add_argument("--efficiency", metavar="FRACTION", type=float, help="cut to keep this of A")
    cut.add_argument(
        "--yields", metavar=("S", "B"), type=float, nargs=2, help="cut for the best S/√(S + B)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the choice of held-out rows")
    arguments.add_output_arguments(parser)
    arguments.add_reading_arguments(parser)


def run_command(args: Namespace) -> None:
    seed = scalars.check_seed(args.seed)
    data = _read_samples(args)
    weights = {"weightsA": data.A.weights, "weightsB": data.B.weights}
    fisher = Fisher()
    fisher.CalcCoefficients(data.A.x, data.B.x, data.features, **weights)
    fisher.classes = data.classes
    fisher.clocks = data.clocks
    fisher.units = data.units
    fisher.ChooseCut(efficiency=args.efficiency, yields=args.yields)
    try:
        evaluation = fisher.CrossValidate(
            data.A.x, data.B.x, **weights, folds=FOLD_COUNT, seed=seed
        )
        held_out_rows = _format_evaluation(evaluation, args.yields)
    except InputError as error:  # the discriminant itself is still valid
        evaluation = None
        held_out_rows = [["held out", f"nothing. {error.format_for_shell()}"]]

    if args.plot:
        arguments.save_figure(
            evaluation.plot() if evaluation else _plot_training(fisher), args.plot
        )
    if args.save:
        save(fisher, args.save)
    if args.json:
        print_json(_build_json(fisher, data, evaluation, args.yields) | data.summary)
    else:
        print(f"{data.text}\n\n{_format_report(fisher, data, held_out_rows)}")


def _read_samples(args: Namespace) -> LabelledSamples:
    if (args.label is None) == (args.b_file is None):
        raise InputError("The rows have no classes. Give either --label COL, or two files.")
    if args.b_file is None:
        arguments.check_outputs(args, [args.file])
        return read_labelled_file(args)
    arguments.check_outputs(args, [args.file, args.b_file])
    return read_file_pair(args)


@style.use_style()
def _plot_training(fisher: Fisher) -> Any:
    _, ax = style.create_figure()
    labels = discriminant.format_class_labels(fisher.classes)
    discriminant.plot_histograms(ax, *fisher.training_F, labels)
    ax.axvline(-fisher.beta, color=style.GREY, ls="--", label="cut")
    ax.set(xlabel="F", ylabel="density", title="Training events")
    ax.legend()
    return ax


def _build_json(
    fisher: Fisher,
    data: LabelledSamples,
    evaluation: ClassifierEvaluation | None,
    yields: list[float] | None,
) -> dict[str, Any]:
    significance = evaluation.compute_significance(yields) if evaluation and yields else None
    return {
        "names": fisher.columns,
        "alpha": fisher.alpha,
        "beta": fisher.beta,
        "J": fisher.J,
        "classes": data.classes,
        "counts": [len(data.A), len(data.B)],
        "n": len(data.A) + len(data.B),
        "ranking": [name for name, _, _ in fisher.Ranking()],
        "auc": evaluation and evaluation.auc,
        "auc_train": RocCurve.from_samples(*fisher.training_F).area,
        "efficiency": evaluation and evaluation.efficiencies,
        "efficiency_err": evaluation and evaluation.efficiency_errors,
        "significance": significance and significance[0],
        "significance_err": significance and significance[1],
    }


def _format_evaluation(
    evaluation: ClassifierEvaluation, yields: list[float] | None
) -> list[list[str]]:
    rows = evaluation.format_rows()
    if yields:
        significance = format_plus_minus(*evaluation.compute_significance(yields))
        rows.append(["S/√(S + B), held out", significance])
    return rows


def _format_report(fisher: Fisher, data: LabelledSamples, held_out_rows: list[list[str]]) -> str:
    name_A, name_B = data.classes
    title = (
        f"Fisher discriminant of A = {name_A} ({len(data.A):,} rows) "
        f"against B = {name_B} ({len(data.B):,} rows)"
    )
    alpha = [[name, f"{a: .6g}"] for name, a in zip(fisher.columns, fisher.alpha, strict=True)]
    ranking = [[name, f"{lost:.4g}", f"{alone:.4g}"] for name, lost, alone in fisher.Ranking()]
    quality = [["J", f"{fisher.J:.6f}"], ["cut", f"A where F > {-fisher.beta:z.10g}"]]
    parts = [
        title,
        format_table([["feature", " alpha"], *alpha]),
        format_table(quality + held_out_rows),
        format_table([["ranking", "J lost without it", "J alone"], *ranking]),
    ]
    return "\n\n".join(parts)


def read_labelled_file(args: Namespace) -> LabelledSamples:
    """Read both classes from `args.file`, by the column `args.label`."""
    events = _read_events(args)
    classes, A, B = events.split_classes(args.classes)
    return _build_samples(events, classes, A, B, *_summarise_events(events))


def read_file_pair(args: Namespace) -> LabelledSamples:
    """Read class A from `args.file`, and class B from the same columns of `args.b_file`."""
    with _prefix_errors(args.file):
        events_A = _read_events(args)
        A = events_A.build_sample()
    with _prefix_errors(args.b_file):
        names = [expression.name for expression in events_A.features + events_A.weights]
        events_B = match_events(open_table(args.b_file, args, [*names, args.where]), events_A)
        B = events_B.build_sample()

    classes = tuple(args.classes or (Path(path).stem for path in (args.file, args.b_file)))
    if classes[0] == classes[1]:
        classes = ("A", "B")
    text_A, summary_A = _summarise_events(events_A)
    text_B, summary_B = _summarise_events(events_B)
    text = f"{args.file}: {text_A}\n{args.b_file}: {text_B}"
    return _build_samples(events_A, classes, A, B, text, summary_A | {"b_file": summary_B})


def _read_events(args: Namespace) -> EventTable:
    features = args.x or []
    table = open_table(args.file, args, [args.label, args.weight, args.where, *features])
    return select_events(table, features, label=args.label, weight=args.weight, where=args.where)


def _summarise_events(events: EventTable) -> tuple[str, dict[str, Any]]:
    return summarise_usage(events.rows, events.get_roles(), events.exclusion_reasons)


def _build_samples(
    events: EventTable,
    classes: ColumnNames,
    A: WeightedSample,
    B: WeightedSample,
    text: str,
    summary: dict[str, Any],
) -> LabelledSamples:
    schema = InputSchema.from_expressions(events.rows, events.features)
    return LabelledSamples(A, B, classes, schema.names, schema.units, schema.clocks, text, summary)


@contextmanager
def _prefix_errors(path: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {path}: ", *error.parts) from None
