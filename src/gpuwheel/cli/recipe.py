"""`gpuwheel recipe`: write, check or build a distro's recipe."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from gpuwheel import distros
from gpuwheel.cli import options
from gpuwheel.cli.output import Output, shown
from gpuwheel.core import registry
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import has_errors
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.recipes import (
    describe_limits,
    find_distro_files,
    prepare_recipe,
    recipe_cells,
    update_recipe,
)
from gpuwheel.distros.templating import render_recipe
from gpuwheel.distros.updates.writing import WrittenRecipe, check_recipe
from gpuwheel.matrix.load import Matrix, load_matrix
from gpuwheel.runners.engines import ENGINE_NAMES


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("kind", choices=registry.DISTROS, help="the kind of recipe")
    options.add_matrix(parser)
    options.add_wheelhouse(parser)
    parser.add_argument(
        "--dest",
        type=Path,
        metavar="DIR",
        help="the directory that holds the recipe (default: recipes/KIND)",
    )
    parser.add_argument(
        "--source",
        type=Path,
        metavar="FILE",
        help="package this release archive, in the place of the project's files",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--check",
        action="store_true",
        help="write nothing, and exit with 1 if the recipe is out of date",
    )
    mode.add_argument(
        "--build",
        action="store_true",
        help="also build the packages in a container, then audit and smoke-test them",
    )
    conflicts = parser.add_mutually_exclusive_group()
    conflicts.add_argument(
        "--keep-edits",
        dest="on_conflict",
        action="store_const",
        const="keep",
        help="where a hand edit conflicts with the new recipe, keep the edit",
    )
    conflicts.add_argument(
        "--force",
        dest="on_conflict",
        action="store_const",
        const="replace",
        help="where a hand edit conflicts with the new recipe, replace it and save a copy",
    )
    parser.add_argument(
        "--engine",
        choices=["auto", *ENGINE_NAMES],
        default="auto",
        help="the container engine for --build (default: the first that answers)",
    )
    parser.add_argument(
        "--distro-files",
        type=Path,
        metavar="DIR",
        help="the distro's real macros or eclasses, with which --build runs on Debian",
    )
    options.add_verbose(parser)


def run(args: Namespace, output: Output) -> int:
    if args.only and not args.build:
        tip = "To choose the cells that a recipe offers, set `cells` under [recipe]."
        raise InputError("--only works only with --build", tip=tip)
    if args.check and args.on_conflict:
        raise InputError("--check writes nothing, so it takes neither --keep-edits nor --force")
    matrix = load_matrix(args.matrix)
    distro = distros.get(args.kind)
    destination = args.dest or Path("recipes", distro.name)

    with prepare_recipe(
        matrix,
        distro,
        destination,
        release=args.source,
        wheelhouse=args.out,
        distro_files=find_distro_files(matrix, distro, args.distro_files),
        reads_builds=not args.check,
    ) as recipe:
        if args.check:
            written = check_recipe(recipe, render_recipe(recipe))
        else:
            written = update_recipe(recipe, args.on_conflict or "stop")
        if args.build and not has_errors(written.findings):
            return _build(args, output, matrix, recipe, written)
        findings = [*written.findings, *describe_limits(recipe)]
    for path in written.paths:
        output.say(shown(path))
    return output.finish(matrix.waive(findings), files=[str(path) for path in written.paths])


def _build(
    args: Namespace, output: Output, matrix: Matrix, recipe: DistroRecipe, written: WrittenRecipe
) -> int:
    """Build the recipe that has been written. The gate's verdict leaves the status alone."""
    # These import most of gpuwheel, which merely writing a recipe does not need.
    from gpuwheel.cli import build, gate
    from gpuwheel.cli.progress import showing_progress
    from gpuwheel.distros.builds.building import PackagingJob, build_packages
    from gpuwheel.wheelhouse.directories import Wheelhouse

    Wheelhouse(args.out).create()
    with showing_progress(output, verbose=args.verbose) as progress:
        job = PackagingJob(
            matrix=matrix,
            recipe=recipe,
            written=written,
            on_conflict=args.on_conflict or "stop",
            wheelhouse=Wheelhouse(args.out / args.kind),
            progress=progress,
        )
        result = build_packages(job, recipe_cells(matrix, args.only), args.engine)

    verdict = result.verdict
    findings = matrix.waive(result.findings)
    paths = result.paths
    for path in paths:
        output.say(shown(path))
    output.say()
    build.show_results(output, result.cells)
    # The results above have shown why each failed build failed.
    output.findings([each for each in findings if each.code != "build-failed" or each.waived])
    output.say(f"\n{verdict.summary} See `gpuwheel gate --packages {args.kind}`.")
    return output.conclude(
        findings,
        files=[str(path) for path in paths],
        cells=[build.describe(cell) for cell in result.cells],
        gate={
            "passed": verdict.passed,
            "cells": [gate.describe(cell) for cell in verdict.cells],
            "findings": [finding.as_json() for finding in verdict.findings],
        },
    )
