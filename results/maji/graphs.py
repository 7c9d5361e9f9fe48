"""Table 1 for all seven graphs, whether or not they have runs.

python graphs.py [AMAZON]    # AMAZON: a copy of Amazon-Ratings, in place of building it from SNAP's file
"""

import sys
from pathlib import Path

import pandas as pd

import hetnb
from hetnb.core.summary import summarise
from hetnb.papers.maji.published import published
from hetnb.report.table_files import to_markdown
from hetnb.report.tables import SUMMARY, rounded

copies = {"amazon_ratings": sys.argv[1]} if sys.argv[1:] else {}
rows = []
for theirs in published("datasets").to_dict("records"):
    name = theirs["dataset"]
    ours = summarise(hetnb.load(copies.get(name, name)))
    rows += [{**ours, "graph": name, "source": "ours"}, {**theirs, "graph": name, "source": "paper"}]
table = pd.DataFrame(rows)[["graph", "source", *SUMMARY]]
Path(__file__).with_name("graphs.md").write_text(to_markdown(rounded(table)), encoding="utf-8")
