"""Time contextual encoding against a float32 loop over single sentences, or `table` against a ColumnTransformer.

python -m benchmarks.encoding roman_empire             # the full-size figure
python -m benchmarks.encoding sample --sentences 20    # a quick look
python -m benchmarks.encoding --table --repeats 1      # a long table and a wide one
"""

import argparse
import platform
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer
from transformers import AutoModel, AutoTokenizer

from hetnb.core.cpu import prefers_onednn
from hetnb.core.graph import Graph, make_graph
from hetnb.data.load import load
from hetnb.embeddings.encode import feature_matrix
from hetnb.embeddings.sources import BERT, Pretrained, model_source
from hetnb.embeddings.texts import node_texts, passages
from hetnb.embeddings.transformer import contextual_features, load_transformer, quiet_loading, tokenize, use_onednn


def first_sentences(graph: Graph, count: int | None) -> Graph:
    if graph.sentence_ids is None:
        raise SystemExit(f"{graph.name} is not a word graph. Give a .txt or .conllu file.")
    stop = passages(graph)[:count][-1].stop
    return make_graph([], [0] * stop, text=node_texts(graph)[:stop], sentence_ids=graph.sentence_ids[:stop])


def sentence_loop(graph: Graph, source: Pretrained) -> np.ndarray:
    """The usual way: one sentence at a time, with the library's own alignment of pieces to words."""
    with quiet_loading():
        tokenizer = AutoTokenizer.from_pretrained(source.location, add_prefix_space=True, **source.load_options())
        model = AutoModel.from_pretrained(source.location, **source.load_options()).float().eval()
    rows = []
    with torch.no_grad():
        for nodes in passages(graph):
            words = list(node_texts(graph)[nodes.start : nodes.stop])
            batch = tokenizer(words, is_split_into_words=True, return_tensors="pt")
            states = model(**batch).last_hidden_state[0]
            owners = torch.tensor([-1 if word is None else word for word in batch.word_ids()])
            rows += [states[owners == word].mean(0) for word in range(len(words))]
    return torch.stack(rows).numpy()


def floor(graph: Graph, source: Pretrained) -> Callable[[], None]:
    """The float32 products of the model's linear layers alone, with no padding, in blocks of 768 rows."""
    tokenizer, model = load_transformer(source)
    pieces = sum(map(len, tokenize(tokenizer, node_texts(graph))))
    pieces += tokenizer.num_special_tokens_to_add() * len(passages(graph))
    if prefers_onednn():
        use_onednn(model)
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    inputs = {layer.in_features: torch.randn(768, layer.in_features) for layer in layers}

    @torch.inference_mode()
    def run() -> None:
        for start in range(0, pieces, 768):
            for layer in layers:
                layer(inputs[layer.in_features][: pieces - start])

    return run


def made_up_table(rows: int, numbers: int, categories: int) -> pd.DataFrame:
    """Heavy-tailed numbers, of which every fourth has gaps, and categories of 20 levels."""
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 3, (rows, numbers))
    x[::10, ::4] = np.nan
    levels = [f"level {at}" for at in range(20)]
    words = {f"kind{at}": pd.Categorical.from_codes(rng.integers(20, size=rows), levels) for at in range(categories)}
    return pd.concat([pd.DataFrame(x).add_prefix("amount"), pd.DataFrame(words)], axis=1)


def cpu_seconds(method: Callable[[], object], repeats: int) -> float:
    return statistics.median(timeit.repeat(method, timer=time.process_time, number=1, repeat=repeats))


def time_tables(repeats: int) -> None:
    scale = QuantileTransformer(n_quantiles=200, output_distribution="normal")
    one_hot = OneHotEncoder(min_frequency=5, max_categories=129, handle_unknown="infrequent_if_exist")
    numbers = make_pipeline(scale, SimpleImputer(strategy="median", add_indicator=True))
    peer = ColumnTransformer([("numbers", numbers, make_column_selector(dtype_include="number"))], remainder=one_hot)
    print("| Rows | Columns | ColumnTransformer, CPU seconds | hetnb | Speed-up |\n|--:|--:|--:|--:|--:|")
    for shape in (1_000_000, 12, 3), (200, 8_000, 0):
        frame = made_up_table(*shape)
        graph = make_graph([], np.arange(len(frame)) % 2, columns=frame)
        theirs = cpu_seconds(partial(peer.fit_transform, frame), repeats)
        ours = cpu_seconds(partial(feature_matrix, graph, "table"), repeats)
        print(f"| {len(frame):,} | {frame.shape[1]:,} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", default="sample", help="a word graph's name or file")
    parser.add_argument("--model", default=BERT)
    parser.add_argument("--sentences", type=int, help="use only the first so many")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--table", action="store_true", help="time the features `table` instead")
    args = parser.parse_args()
    if args.table:
        time_tables(args.repeats)
        return

    graph, source = first_sentences(load(args.data), args.sentences), model_source(args.model)
    methods: dict[str, Callable[[], np.ndarray | None]] = {
        "Loop over sentences, float32": partial(sentence_loop, graph, source),
        "hetnb": partial(contextual_features, graph, source, "cpu"),
        "Floor: the float32 products alone": floor(graph, source),
    }
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    outputs = {}
    for _ in range(args.repeats):
        for name, method in methods.items():
            start = time.perf_counter()
            outputs[name] = method()
            seconds[name].append(time.perf_counter() - start)

    hardware = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    print(f"{args.model} on {graph.num_nodes:,} words; {hardware}; medians of {args.repeats}, loading included\n")
    print("| Method | Seconds | Speed-up | Lowest cosine to the loop |\n|---|---:|---:|---:|")
    loop = next(iter(methods))
    for name, x in outputs.items():
        median = statistics.median(seconds[name])
        cosine = (
            "" if x is None else f"{torch.cosine_similarity(torch.tensor(x), torch.tensor(outputs[loop])).min():.6f}"
        )
        print(f"| {name} | {median:.1f} | {statistics.median(seconds[loop]) / median:.2f}x | {cosine} |")


if __name__ == "__main__":
    main()
