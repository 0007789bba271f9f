"""`thetahat reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def reproduce(
    report: Annotated[Path, Option(metavar="OUT.html", help="Where to write the figures.")] = Path("reproduction.html"),
    runs: Annotated[int, Option(min=1, max=1000, metavar="N", help="Runs of each Monte Carlo setting.")] = 20,
    samples: Annotated[int, Option(min=1000, max=10_000_000, metavar="N", help="Of each run of the car.")] = 200_000,
) -> None:
    """Run the experiments of the two papers, and draw their figures."""
    from thetahat.clients.cli import terminal

    if not report.parent.is_dir() or report.is_dir():
        raise ValueError(f"{report} cannot be written: give a file's name in a folder that exists.")
    with terminal.progress_bar("Reproducing") as progress:
        from thetahat.clients.cli import reproduction
        from thetahat.kernels.studies import cruise, fading, mean_path

        done: list[int] = []
        total = runs * (len(cruise.DRAGS) * len(cruise.SETTINGS) + len(mean_path.SETTINGS))

        def tick(count: int) -> None:
            done.append(count)
            progress(sum(done), len(done) / total)

        sections = [
            *(reproduction.cruise_section(cruise.cruise_study(drag, runs, samples, tick)) for drag in cruise.DRAGS),
            reproduction.path_section({name: mean_path.mean_path(name, runs, tick) for name in mean_path.SETTINGS}),
            reproduction.fading_section({case: fading.fading_case(case) for case in fading.CASES}),
        ]
    report.write_text(reproduction.page(sections), encoding="utf-8")
    for section in sections:
        heading = terminal.text(section.title, "bold")
        terminal.show(heading, terminal.text(section.setup), "", terminal.table(section.headings, section.rows), "")
    print(f"The figures are in {report}")
