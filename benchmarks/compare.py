"""Every strategy beside the peers: run what is missing, print the figures and draw the curves."""

from pathlib import Path

from benchmarks import markdown, ratios
from benchmarks.arguments import available, method_argument, search_parser
from benchmarks.catalogue import FAMILIES, GENE_FAMILIES, select
from benchmarks.methods import METHODS, keep_peer_runs, plan, run_missing, score
from benchmarks.plot import draw
from benchmarks.standings import Standings
from benchmarks.targets import check_ratios, check_targets


def _print_targets(standings: Standings, method: str, data: Path) -> None:
    ranks = ratios.measured_ranks(standings)
    baselines = ratios.Ratios(method, ranks, ratios.baseline_ranks(ranks, data))
    strongest = ratios.Ratios(method, ranks, ranks)
    for section in ratios.sections(method, baselines, strongest):
        print(section, end="\n\n")
    checks = check_ratios(baselines, strongest) + check_targets(standings, method)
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
    add("--keep", action="store_true", help="add the peers' new runs to peers/runs.csv")
    args = parser.parse_args()
    try:
        benchmarks = available(select(args.tables), args.data)
    except ValueError as error:
        parser.error(str(error))

    plans = {(m, table): plan(m, table, args.seeds) for m in args.methods for table in benchmarks}
    runs = [run for planned in plans.values() for run in planned]
    if not args.cached:
        run_missing(runs, args.data)
    if args.keep:
        keep_peer_runs(runs, args.data)
    standings = Standings(
        {key: s for key, planned in plans.items() if (s := score(planned, args.data, True))}
    )
    sections = list(standings.sections())
    print(*sections or ["There is nothing to report."], sep="\n\n", end="\n\n")
    if any(map(standings.methods, GENE_FAMILIES)):
        print("## Ranks at costs 15 and 25", ratios.family_ranks(standings), sep="\n\n", end="\n\n")
    for method in args.methods:
        if method.startswith("ladder"):
            _print_targets(standings, method, args.data)
    if args.plot:
        draw(standings, args.plot)


if __name__ == "__main__":
    main()
