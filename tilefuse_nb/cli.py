"""The `tilefuse` command."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tilefuse_nb import hints, ir, limits
from tilefuse_nb.api import Program, check, parse, prove
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.course import copy_course
from tilefuse_nb.errors import Error, count
from tilefuse_nb.files import decoded, file_text
from tilefuse_nb.ir.text.beginner_hints import complaint_in
from tilefuse_nb.ir.text.dumps import SPLIT_MARKER
from tilefuse_nb.script.programs import run_line_in

_EXIT_CODES = {"same": 0, "differs": 1, "cannot tell": 2}
_PASSES = {"fuse-and-hoist": "fuse_and_hoist %root"}


def _options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tilefuse", description="Tile and fuse linalg MLIR, and check the result.")
    commands = parser.add_subparsers(required=True)

    opt = commands.add_parser("opt", help="run a file's own transform script, and print the payload")
    opt.add_argument("file", help="MLIR text, or - for standard input")
    opt.add_argument("--force", action="store_true", help="apply steps that would be refused, as MLIR does")
    opt.add_argument("--pass", dest="passes", action="append", default=[], choices=_PASSES, help="then run this pass")
    opt.add_argument(
        "--bind",
        "--debug-bind-trailing-args",
        metavar="OPS",
        help="the ops for the script's arguments after the first, as in linalg.matmul,linalg.add",
    )
    opt.add_argument("--check", action="store_true", help="also run both versions; exit as `check` does")
    opt.add_argument(
        "--split-input-file", action="store_true", help="treat each part between `// -----` lines as a file"
    )
    opt.set_defaults(command=_opt, failure=1)

    compare = commands.add_parser(
        "check",
        help="compare two payloads, or the dumps of a pass log; exit 0 if the same, 1 if not, 2 if it cannot tell",
    )
    compare.add_argument(
        "before", help="MLIR text; or alone, a log from --mlir-print-ir-before-all --mlir-print-ir-after-all"
    )
    compare.add_argument("after", nargs="?", help="MLIR text, from any compiler")
    compare.add_argument(
        "--steps", action="store_true", help="for a log: list each dump that changed, with its verdict"
    )
    compare.add_argument("--function", help="compare only this function")
    compare.add_argument(
        "--size", dest="sizes", type=int, action="append", help="a size to try for each `?`; may be repeated"
    )
    compare.add_argument("--seed", type=int, default=0, help="for the random inputs")
    for command in (opt, compare):
        command.add_argument("--memory", type=float, default=limits.RUN_MEMORY, help="the bytes that one run may take")
        command.add_argument("--work", type=float, default=limits.RUN_WORK, help="the operations that one run may take")
    compare.set_defaults(command=_check, failure=2)

    proof = commands.add_parser("prove", help="prove two payloads the same for all sizes; exit as `check` does")
    proof.add_argument("before", help="MLIR text")
    proof.add_argument("after", help="MLIR text, from any compiler")
    proof.add_argument("--function", help="compare only this function")
    proof.set_defaults(command=_prove, failure=2)

    course = commands.add_parser("course", help="copy the course and the manual to a folder; never overwrites a file")
    course.add_argument("folder", type=Path)
    course.add_argument("--solutions", action="store_true", help="also copy the solutions to the exercises")
    course.set_defaults(command=_course, failure=1)

    site = commands.add_parser("site", help="build the course, the manual and a playground as a static web site")
    site.add_argument("folder", type=Path, help="a new folder, or a site to replace")
    site.add_argument(
        "--notebooks", type=Path, action="append", default=[], metavar="PATH", help="add your own notebook or folder"
    )
    site.add_argument("--solutions", action="store_true", help="also publish the solutions to the exercises")
    site.set_defaults(command=_site, failure=1)

    doctor = commands.add_parser("doctor", help="try each backend, and say what to install; exit 1 if one is wrong")
    doctor.set_defaults(command=_doctor, failure=1)
    if arguments and arguments[0] in commands.choices:  # only a command's own parser takes flags among the files
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _read(path: str) -> tuple[str, str]:
    """The text, and its name in messages."""
    return (decoded(sys.stdin.buffer.read(), "<stdin>"), "<stdin>") if path == "-" else (file_text(path), path)


def _opt(options: argparse.Namespace) -> int:
    text, name = _read(options.file)
    line, codes = 1, list[int]()
    run_line = run_line_in(text)  # it stands in the first part, and speaks for all
    for chunk in SPLIT_MARKER.split(ir.source(text, name).text) if options.split_input_file else [text]:
        if codes:
            print("// -----")
        try:
            codes.append(_opt_one(parse(chunk + run_line * bool(codes), name=name, line=line), options))
        except Error as error:
            print(error, file=sys.stderr)
            codes.append(1)
        line += chunk.count("\n")
    return 1 if 1 in codes else max(codes)


def _opt_one(original: Program, options: argparse.Namespace) -> int:
    program = original
    for note in original.notes:
        print(note, file=sys.stderr)
    for script in [None] * original.has_script + [_PASSES[name] for name in options.passes]:
        program = program.transform(script, force=options.force, bind=None if script else options.bind, name="<pass>")
        for note in program.notes:
            print(note, file=sys.stderr)
    print(program, end="")
    if not options.check:
        return 0
    verdict = check(original, program, memory=options.memory, work=options.work)
    print(verdict, file=sys.stderr)
    return _EXIT_CODES[verdict.status]


def _check_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("function", "sizes", "seed", "memory", "work")}


def _check_log(options: argparse.Namespace) -> int:
    from tilefuse_nb.logs import MAKE_A_LOG, is_log, read_log

    text, name = _read(options.before)
    if not is_log(text):
        hint = f"Give two files to compare, or one log. {MAKE_A_LOG}"
        complaint = complaint_in(ir.source(text, name))
        raise complaint or Error(f"{name} is not a pass log: it has no `IR Dump` line", hint=hint)
    log = read_log(text, name=name, **_check_options(options))
    print(log if options.steps else log.verdict)
    return _EXIT_CODES[log.verdict.status]


def _check(options: argparse.Namespace) -> int:
    if options.after is None:
        return _check_log(options)
    return _said(check(*_both(options), **_check_options(options)))


def _prove(options: argparse.Namespace) -> int:
    return _said(prove(*_both(options), function=options.function))


def _both(options: argparse.Namespace) -> tuple[Program, Program]:
    before, after = (parse(text, name=name) for text, name in map(_read, (options.before, options.after)))
    return before, after


def _said(verdict: Verdict) -> int:
    print(verdict)
    return _EXIT_CODES[verdict.status]


def _course(options: argparse.Namespace) -> int:
    copy = copy_course(options.folder, options.solutions)
    for path in copy.kept:
        print(f"Kept your {path}. For a fresh one, move it away and run this again.")
    print(f"Copied {count(len(copy.new), 'file')}. To start: jupyter lab {shlex.quote(str(options.folder))}")
    return 0


def _site(options: argparse.Namespace) -> int:
    from tilefuse_nb.site import build_site

    build_site(options.folder, options.notebooks, options.solutions, partial(print, flush=True))
    folder = shlex.quote(str(options.folder))
    print(
        f"Built {folder}, for any static host. To try it: python -m http.server --bind 127.0.0.1 --directory {folder}"
    )
    return 0


def _doctor(options: argparse.Namespace) -> int:
    from tilefuse_nb.doctor import doctor

    return 0 if doctor() else 1


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options(sys.argv[1:] if arguments is None else arguments)
    try:
        with hints.shown_in("shell"):
            return int(options.command(options))
    except Error as error:
        print(error, file=sys.stderr)
        return int(options.failure)
    except (KeyboardInterrupt, BrokenPipeError):
        return 130
