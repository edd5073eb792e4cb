"""Every strategy beside the peers: run what is missing, print the figures and draw the curves."""

from pathlib import Path

from benchmarks import markdown
from benchmarks.arguments import available, method_argument, search_parser
from benchmarks.catalogue import FAMILIES, select
from benchmarks.methods import METHODS, plan, score
from benchmarks.plot import draw
from benchmarks.standings import Standings
from benchmarks.targets import check_targets


def _print_targets(standings: Standings, method: str) -> None:
    checks = check_targets(standings, method)
    if checks:
        rows = [(*check[:3], markdown.verdict(check.holds)) for check in checks]
        table = markdown.table(["figure", "target", "measured", "holds"], rows)
        print(f"## The targets for {method}", table, sep="\n\n", end="\n\n")


def main() -> None:
    parser = search_parser(__doc__)
    add = parser.add_argument
    add(
        "--methods",
        nargs="+",
        type=method_argument,
        default=METHODS,
        help="such as rea or asha:eta=3",
    )
    add("--tables", nargs="+", default=FAMILIES, help=f"names, wildcards or families: {FAMILIES}")
    add("--plot", type=Path, help="the PNG file to draw the anytime curves in")
    args = parser.parse_args()
    try:
        benchmarks = available(select(args.tables), args.data)
    except ValueError as error:
        parser.error(str(error))

    standings = Standings(
        {
            (method, benchmark): scores
            for method in args.methods
            for benchmark in benchmarks
            if (scores := score(plan(method, benchmark, args.seeds), args.data, args.cached))
        }
    )
    sections = list(standings.sections())
    print(*sections or ["There is nothing to report."], sep="\n\n", end="\n\n")
    for method in args.methods:
        if method.startswith("ladder"):
            _print_targets(standings, method)
    if args.plot:
        draw(standings, args.plot)


if __name__ == "__main__":
    main()
