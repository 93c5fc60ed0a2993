"""The `llmgames` command. It imports the rest only once it has something to do."""

import argparse
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError

_PARAMETER_OPTIONS = ("model", "base_url", "size", "seed", "offline", "budget")  # each is short for -p NAME


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)
    gc.set_threshold(100_000)  # modules and replies are many small objects that last, so collecting often is wasted
    # nbformat would load this through jsonschema, to check addresses that no notebook has. It takes seconds.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    try:
        options.command(options)
    except StudyError as error:
        print(f"llmgames: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("llmgames: interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="llmgames", description="Language models play games, and we measure how.")
    commands = parser.add_subparsers(required=True)

    init = commands.add_parser("init", help="copy the notebooks and reference data into a folder")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.set_defaults(command=_init)

    run = commands.add_parser("run", help="run notebooks, which play what is missing, and write their report")
    run.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a path, name or number (default: 01 to 04)")
    run.add_argument("--model", help="SERVICE:NAME, local:REPOSITORY, or its name at --base-url")
    run.add_argument("--base-url", metavar="URL", help="an OpenAI-compatible server")
    run.add_argument("--size", metavar="quick|paper")
    run.add_argument("--seed", type=int, metavar="N", help="another seed is another sample")
    run.add_argument("--offline", action="store_true", default=None, help="fail if a reply is not in the store")
    run.add_argument("--estimate", action="store_true", help="print what is still to play, and send nothing")
    run.add_argument("--budget", type=float, metavar="DOLLARS", help="the most that all play under the root may cost")
    run.add_argument("--from", dest="report", type=Path, metavar="DIR", help="rebuild the report in this folder")
    run.add_argument("--root", metavar="DIR", help="the study's folder (default: the working folder)")
    run.add_argument("--out", type=Path, metavar="DIR", help="the report's folder (default: one in reports/runs/)")
    run.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set any parameter")
    run.set_defaults(command=_run)

    sweep = commands.add_parser("sweep", help="run the study over a grid of models, temperatures and seeds")
    sweep.add_argument("file", type=Path, metavar="FILE.toml")
    sweep.add_argument("--estimate", action="store_true", help="print what is still to play, and send nothing")
    sweep.add_argument("--jobs", type=int, default=1, metavar="N", help="cells at a time on this computer")
    sweep.add_argument("--scheduler", metavar="ADDRESS", help="run the cells on this Dask cluster")
    sweep.add_argument("--root", metavar="DIR", help="the study's folder, which every worker must see")
    sweep.add_argument("--out", type=Path, metavar="DIR", help="where the reports go (default: reports/sweep/)")
    sweep.set_defaults(command=_sweep)
    return parser


def _init(options: argparse.Namespace) -> None:
    from llmgames.reports.notebooks import init

    copied, kept = init(options.folder)
    print(f"Copied {copied} files into {options.folder}, and left {kept} that were there. Next, in it: llmgames run")


def _run(options: argparse.Namespace) -> None:
    from llmgames.reports.run import Run, estimate, update_list, write_report
    from llmgames.store import find_root
    from llmgames.study import folder

    chosen = _chosen_parameters(options)
    root = find_root(options.root or chosen.pop("root", None))
    if not root.is_dir():
        print(f"There is no folder {root} yet, so it holds no stored replies.")
    out_as_typed = options.out or chosen.pop("out", None)
    out = Path(out_as_typed).expanduser().resolve() if out_as_typed else None

    if options.report is None:
        run = Run.from_names(options.notebooks, chosen, root)
    elif chosen.keys() - {"offline"}:
        raise StudyError("--from takes the parameters from the report. Leave them out.")
    else:
        run = Run.from_report(options.report, options.notebooks, root, out_as_typed)
    if options.estimate:
        estimate([run], only_print=True)
        return

    # The report's folder is checked before anything is paid for.
    runs_folder = root / "reports" / "runs"
    if out and root.is_relative_to(out):
        raise StudyError(f"A report in {out} would replace the study's data. Give --out a folder of its own.")
    folder.require_replaceable(out or runs_folder / run.id)
    if run.needs_approval:
        estimate([run], only_print=False)
    report = write_report(run, out or runs_folder, in_subfolder=not out)
    if not out:
        update_list(runs_folder.parent)
    print(f"Report: {report / 'index.html'}")


def _chosen_parameters(options: argparse.Namespace) -> dict[str, Any]:
    """Collect the notebooks' parameters from -p, and from the options that are short for it."""
    values = vars(options)
    for name in "model", "base_url", "root":
        if values[name] == "":  # an empty address would mean OpenAI's
            raise StudyError(f"--{name.replace('_', '-')} is empty. Is a shell variable unset?")
    return dict(options.p) | {name: values[name] for name in _PARAMETER_OPTIONS if values[name] is not None}


def _sweep(options: argparse.Namespace) -> None:
    from llmgames.reports.run import sweep
    from llmgames.store import find_root

    root = find_root(options.root)
    out = options.out or root / "reports" / "sweep"
    sweep(options.file, root, out.resolve(), options.estimate, options.jobs, options.scheduler)
