"""Write a run's report again, from what its folder holds. The run may be unfinished, or still under way."""

from pathlib import Path

from jaxrl_games.runtime import cli, files, remote_dir
from jaxrl_games.runtime.errors import UsageError
from train.run import directory


@cli.command
def main() -> None:
    parser = cli.Parser("python -m train.report", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run folder, which may be in gs://")
    parser.add_argument("--out", type=Path, metavar="FILE.html", help=f"a new file, in place of RUN/{directory.PAGE}")
    args = parser.parse_args()
    if args.out:
        files.check_new(args.out, "--out", folder=False)
    elif remote_dir.is_remote(args.run):
        raise UsageError("Only training writes to a run in a bucket. Give --out FILE.html.")
    run = remote_dir.for_reading(args.run)[0] if remote_dir.is_remote(args.run) else Path(args.run)
    if not all((run / name).is_file() for name in (directory.RECIPE, directory.VERSIONS)):
        raise UsageError(f"{args.run} is not a run folder. Give the --out of `python -m train`.")
    from eval.report import page
    from train.report.run_report import check_replaceable, render

    out = args.out or run / directory.PAGE
    try:
        if not args.out:
            check_replaceable(run)
        write = page.write_new if args.out else files.write_whole
        write(out, render(run))
    except OSError as error:
        raise UsageError(f"Cannot use {error.filename or run}: {error.strerror}. Try --out FILE.html.") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"The logs in {args.run} are not as training wrote them ({error!r}). Restore them.") from None
    print(cli.printable(str(out)))


if __name__ == "__main__":
    main()
