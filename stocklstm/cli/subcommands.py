"""One function for each command but `watch`. Each imports what it needs, since torch alone takes seconds to load."""

import atexit
import gc
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from stocklstm.cli.usage import PlainParser
from stocklstm.common import console
from stocklstm.common.errors import Stopped, UserError
from stocklstm.config.assignments import Source
from stocklstm.config.commands import FeaturesOptions, PrepareOptions
from stocklstm.config.parsing import parse_command_line, parse_settings
from stocklstm.config.settings import Settings
from stocklstm.config.value_types import spelled, untyped
from stocklstm.hardware import slurm


def run(command: str, args: list[str], started: float) -> int:
    """Run a command on the words that follow it, and return the exit status."""
    match command:
        case "fit":
            return _fit(args, started)
        case "sweep" | "walk-forward":
            return _study(command, args)
        case "validate" | "test":
            _evaluate(command, args)
        case "predict":
            _predict(args)
        case "prepare":
            _prepare(args)
        case "features":
            _features(args)
        case "sample":
            _sample(args)
        case "doctor":
            _doctor(args)
        case "compare":
            _compare(args)
        case "report":
            _report(args)
        case "import":
            _import_weights(args)
        case "export":
            _export(args)
        case _:
            raise NotImplementedError(command)
    return 0


def _fit(args: list[str], started: float) -> int:
    settings = parse_settings("fit", args)
    try:
        with _early_conversion(settings) as wait_for_data:
            with importing_without_gc():
                from stocklstm.training.fit import train
            train(settings, started, wait_for_data=wait_for_data)
    except Stopped as stop:
        slurm.requeue_after(stop.signal_number)
        # If another rank failed, Lightning would kill rank 0 and hide its message and exit status.
        return stop.exit_status if slurm.is_first_process() else 0
    return 0


def _early_conversion(settings: Settings) -> AbstractContextManager[Callable[[], None]]:
    """Convert a new run's file while torch loads. Any other's data depends on a checkpoint, which only torch reads."""
    with importing_without_gc():
        from stocklstm.data.converting_ahead import converting_ahead
    has_nothing_to_resume = settings.run.ckpt_path == "last" and not (settings.root / settings.name).exists()
    is_new_run = settings.run.init_from is None and (settings.run.ckpt_path is None or has_nothing_to_resume)
    if is_new_run and slurm.is_first_process() and "torch" not in sys.modules:
        return converting_ahead(settings.data.with_absolute_paths())
    return nullcontext(lambda: None)


def _study(command: str, args: list[str]) -> int:
    with importing_without_gc():
        from stocklstm.studies.sweep import run_sweep
        from stocklstm.studies.walk_forward import run_walk_forward
    run_study = run_sweep if command == "sweep" else run_walk_forward
    slurm.require_one_task(command)
    try:
        run_study(parse_settings(command, args))
    except Stopped as stop:
        console.say(f"Stopped and saved. To continue:\n  {console.command_line('stocklstm', command, *args)}")
        slurm.requeue_after(stop.signal_number)
        return stop.exit_status
    return 0


def _evaluate(command: str, args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.training.validate import evaluate
    period = "val" if command == "validate" else "test"
    evaluate(parse_settings(command, args), period)


def _predict(args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.training.predict import write_predictions
    write_predictions(parse_settings("predict", args))


def _prepare(args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.data.overview import data_facts, show_data
        from stocklstm.data.windows.samples import Samples
    settings = parse_settings("prepare", args)
    as_json = settings.own_options(PrepareOptions).json
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        samples = Samples(settings.data.with_absolute_paths())
        samples.require_for_training()
        facts = data_facts(samples)
        show_data(samples, facts)
        console.path_item("Parquet", f"{facts['parquet']} (fingerprint {facts['fingerprint']})")
    if as_json:
        print(json.dumps(facts, indent=2))


def _features(args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.reporting.feature_ideas import judge_features
    settings = parse_settings("features", args)
    as_json = settings.own_options(FeaturesOptions).json
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        found = judge_features(settings)
    if as_json:
        print(json.dumps(found, indent=2))


def _sample(args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.data.synthetic.market import Market
        from stocklstm.data.synthetic.sample_files import SAMPLE_LAYOUTS, write_members, write_sample
    parser = PlainParser("sample")
    parser.add_argument("out", type=Path, help="a .csv, .csv.gz or .parquet file")
    parser.add_argument("--layout", choices=SAMPLE_LAYOUTS, default="features", help="a feature file, or a CRSP export")
    parser.add_argument("--stocks", type=int, default=Market.stocks, help="default: %(default)s")
    parser.add_argument("--days", type=int, default=Market.days, help="market days; default: %(default)s")
    parser.add_argument("--lifetime", type=int, help="mean days that a stock is listed; default: most of them")
    parser.add_argument("--signal", type=float, default=Market.signal, help="0 is no signal; default: %(default)s")
    parser.add_argument("--seed", type=int, default=Market.seed, help="default: %(default)s")
    parser.add_argument("--members", type=Path, help="also write a synthetic index's spells, for data.universe")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    options = parser.parse_args(args)
    if options.members and _folded(options.members) == _folded(options.out):
        raise UserError(f"{options.members}: the data goes there too. Give another --members.")
    for path in (options.out, options.members):
        if path and path.exists() and not options.overwrite:
            raise UserError(f"{path}: it exists. Choose another name, or pass --overwrite.")
    market = Market(options.stocks, options.days, options.seed, options.signal, options.lifetime)
    rows = write_sample(options.out, market, options.layout)
    if options.members:
        write_members(options.members, market)
    written = f"{rows:,} rows of synthetic data for {options.stocks:,} stocks ({options.layout} layout)"
    console.say(f"{options.out}: {written}.")


def _folded(path: Path) -> str:
    """Return one spelling for all names of a file that need not exist. Many disks ignore letter case."""
    return str(path.resolve()).casefold()


def _doctor(args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.doctor.examine import examine
    examine(parse_settings("doctor", args))


def _compare(args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.doctor.compare import compare
    parser = PlainParser("compare")
    parser.add_argument("first", metavar="A", help="the folder or JSON file of a run, a doctor, `watch` or a StepTimer")
    parser.add_argument("others", metavar="B", nargs="+", help="more of the same, from any machine")
    parser.add_argument("--output", type=Path, default=Path("compare.png"), help="the chart; default: %(default)s")
    options = parser.parse_args(args)
    compare([options.first, *options.others], options.output)


def _report(args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.reporting.command import make_report
    settings, subject = parse_command_line("report", args)
    if subject is None:
        raise UserError("No run was given. Name it before any list: stocklstm report runs/NAME --costs 5 10")
    has_keys = subject.startswith("{") and not Path(subject).exists()
    make_report(untyped(spelled(subject)) if has_keys else subject, _without_output_of_predict(settings))


def _without_output_of_predict(settings: Settings) -> Settings:
    """Drop a shared config's `output` if it names a table, and so is meant for `predict`. A report's is a folder."""
    config = settings.origin_of("output").file
    if config and Path(settings["output"] or "").suffix.lower() in (".parquet", ".csv"):
        console.warn(f"{config}: `stocklstm report` does not use an output that names a file.")
        return settings.without(["output"])
    return settings


def _import_weights(args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.exchange.importing import import_weights
    settings, weights = parse_command_line("import", args)
    if weights is None:
        raise UserError("No weights were given. Write: stocklstm import WEIGHTS.pth --config original --data.path=FILE")
    import_weights(Path(weights).expanduser(), settings)


def _export(args: list[str]) -> None:
    with importing_without_gc():
        from stocklstm.exchange.exporting import export
    parser = PlainParser("export")
    parser.add_argument("run", help="a run folder, runs/NAME for its newest version, or a .ckpt file")
    parser.add_argument(
        "--output", type=Path, default=Path("model.onnx"), help="a .onnx or .pth file; default: %(default)s"
    )
    parser.add_argument("--model.network", dest="network", metavar="CLASS", help="your own class, if the run has one")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is no earlier export")
    options = parser.parse_args(args)
    settings = Settings.of("export")
    if options.network:
        settings = settings.with_values({"model.network": options.network}, Source.COMMAND_LINE)
    export(options.run, options.output.expanduser(), settings, options.overwrite)


@contextmanager
def importing_without_gc() -> Iterator[None]:
    """Keep the garbage collector away from what this block imports.

    Importing torch and Lightning creates a million lasting objects, and the collector takes seconds to scan them.
    """
    modules_before = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules_before:
            gc.freeze()
        gc.enable()


@atexit.register
def _unfreeze_for_triton() -> None:
    """Let Triton's objects be collected at exit, or it prints a page about leaks. torch's CUDA builds import it."""
    if "triton" in sys.modules:
        gc.unfreeze()
