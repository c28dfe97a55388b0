import csv
from pathlib import Path

import pytest

from tests import simulation


@pytest.fixture
def true_labels(cli, write_cases):
    """Stores `log`, in which only stopped commands were reviewed. Gives each id's right label."""
    log = simulation.log("sharp", 1500, labels="reviews")
    assert cli("import", write_cases(log, "log.jsonl")).code == 0
    return {case["id"]: case["label"] for case in simulation.log("sharp", 1500)}


@pytest.fixture
def label_by_sheet(cli):
    def label(labels, leave_blank=0):
        Path("sheet.csv").unlink(missing_ok=True)
        assert cli("review", "sheet", "log", "-o", "sheet.csv").code == 0
        with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        with Path("sheet.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows[:leave_blank])
            writer.writerows(row | {"label": labels[row["id"]]} for row in rows[leave_blank:])
        return cli("review", "read", "log", "sheet.csv")

    return label
