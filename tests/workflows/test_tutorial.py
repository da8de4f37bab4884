import csv
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pyogrio
import pytest

from d2_orient.cli import main
from d2_orient.data.generated import write_port

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial_counts_the_unlabelled_half(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels, text = write_port("output/port"), PAGE.read_text()
    assert "write_port('output/port')" in text
    for line in re.findall(r"(?m)^d2-orient (.*)", text):
        main([*shlex.split(line), *["SEED", "0"] * line.startswith("train")])
    with Path("output/port_objects_counts.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    east = Counter(label.name for label in labels if np.mean(label.outline[::2]) > 1536)
    found = {name: sum(int(row[name]) for row in rows[3:6]) for name in east}
    assert found == pytest.approx(east, rel=0.05)
    total = sum(int(row["all"]) for row in rows)
    assert pyogrio.read_info("output/port_corrected.gpkg")["features"] == total
