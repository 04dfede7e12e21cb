"""A study's table and chart: stored in its folder, drawn in the report and printed."""

from pathlib import Path

from flan.report.build import PAGE, build_report
from flan.report.run_files import Study
from flan.report.terminal import print_study
from flan.storage import write_json


def publish(output_dir: Path, **studies: Study) -> None:
    """Each keyword becomes studies/<keyword>.json."""
    for name, study in studies.items():
        write_json(output_dir / "studies" / f"{name}.json", study.model_dump())
    build_report(output_dir)
    for study in studies.values():
        print_study(study.model_dump())
    print(f"Report: {output_dir / PAGE}")
