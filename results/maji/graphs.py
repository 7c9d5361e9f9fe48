"""Table 1 for all seven graphs, whether or not they have runs.

python graphs.py [AMAZON]    # AMAZON: a copy of Amazon-Ratings, in place of building it from SNAP's file
"""

import sys
from pathlib import Path

import hetnb
from hetnb.core.summary import summarise
from hetnb.papers.maji.published import published
from hetnb.report.table_files import write_table
from hetnb.report.tables import readable, summary_table

copies = {"amazon_ratings": sys.argv[1]} if sys.argv[1:] else {}
graphs = published("datasets").groupby("dataset", sort=False)
table = summary_table(
    (str(name), summarise(hetnb.load(copies.get(str(name), str(name)))), theirs) for name, theirs in graphs
)
write_table(readable(table), Path(__file__).parent / "tables" / "table_01_all_seven_graphs")
