"""On each split, choose the run with the best validation score, and print its test score."""

from pathlib import Path

import hetnb

runs = hetnb.read_runs(Path(__file__).with_name("runs.csv"))
runs[["val_macro_f1", "macro_f1"]] *= 100
candidate = ["directed", "features", "model", "layers", "hidden", "heads"]
chosen = runs.loc[runs.groupby(["directed", "split"]).val_macro_f1.idxmax()]

print(runs.groupby(candidate)[["val_macro_f1", "macro_f1"]].agg(["mean", "std"]).round(2).to_string(), end="\n\n")
print(chosen[[*candidate, "split", "val_macro_f1", "macro_f1"]].round(2).to_string(index=False), end="\n\n")
print(chosen.groupby("directed").macro_f1.agg(["mean", "std"]).round(2))

twins = runs[runs.model == "gat_sep"].assign(macro_f1=lambda table: table.macro_f1 / 100, val_macro_f1=None)
print("\nLayer 6 minus the last layer, with every other setting the same:")
print(hetnb.gains(twins, "bert").round(4).to_string(index=False))
