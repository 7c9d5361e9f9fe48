"""Table 1 for all seven graphs, whether or not they have runs.

python graphs.py [AMAZON]    # AMAZON: a copy of Amazon-Ratings, in place of building it from SNAP's file
"""

import sys
from pathlib import Path

import pandas as pd

import hetnb
from hetnb.analysis.published import published
from hetnb.analysis.table_files import write_table
from hetnb.analysis.tables import readable
from hetnb.core.summary import summarise

columns, rows = ["nodes", "edges", "classes", "h_edge", "h_adj"], []
for name, *theirs in published("datasets").itertuples(index=False):
    ours = summarise(hetnb.load(sys.argv[1] if name == "amazon_ratings" and sys.argv[1:] else name))
    rows += [[name, "ours", *(ours[column] for column in columns)], [name, "paper", *theirs]]
table = readable(pd.DataFrame(rows, columns=["graph", "source", *columns]))
write_table(table, Path(__file__).parent / "tables" / "table_01_all_seven_graphs")
