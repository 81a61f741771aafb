"""Fits the cards to timm's timing tables, and scores each on CNN families that were left out of its fit.

python -m benchmarks.tools.fit_cards FOLDER --cache DIR [--write]
python -m benchmarks.tools.fit_cards --calibration h100.json --card h100 --write

FOLDER holds results/benchmark-*.csv of huggingface/pytorch-image-models (Apache-2.0), or some of their rows.
"""

import argparse
import csv
import gc
import json
import pickle
import warnings
from collections import Counter, defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

import cnncalc
from benchmarks.tools.harness import Targets
from cnncalc.analysis.cost import count
from cnncalc.analysis.footprint import Conditions
from cnncalc.estimation.card import FOLDER, load_card
from cnncalc.estimation.fitting import Observation, accuracy_of, fit_rates
from cnncalc.estimation.kernels import KernelContext
from cnncalc.estimation.terms import TERMS
from cnncalc.estimation.work import has_attention, total, work_of
from cnncalc.graph.network import Graph
from cnncalc.resolve import resolve

SOURCE = "timings by the authors of timm (huggingface/pytorch-image-models, Apache-2.0)"
ATTENTION_WEIGHT = 0.3  # networks with attention are fitted too, but must not pull the CNNs' rates
FAMILY_DAMPING = 0.7  # a family of N rows weighs N ** (1 - this)


class Table(NamedTuple):
    name: str
    card: str
    half_norms: bool = False  # as its times for ConvNeXt and group-normed ResNets show

    @property
    def task(self):
        return "training" if self.name.startswith("train") else "inference"

    @property
    def setting(self):
        layout = "channels_last" if "nhwc" in self.name else "contiguous"
        return KernelContext(Conditions("cuda", "fp16"), layout, load_card(self.card).cache_bytes)


TABLES = (
    Table("infer-amp-nchw-pt291-cu128-4090", "rtx4090", half_norms=True),
    Table("infer-amp-nhwc-pt240-cu124-rtx4090", "rtx4090"),
    Table("infer-amp-nchw-pt291-cu130-5090", "rtx5090"),
    Table("infer-amp-nchw-pt291-cu130-pro6000maxq", "rtxpro6000", half_norms=True),
    Table("infer-amp-nchw-pt240-cu124-rtx3090", "rtx3090"),
    Table("train-amp-nchw-pt112-cu113-rtx3090", "rtx3090"),
)


@lru_cache(maxsize=1)
def timm_model(name):
    return resolve(f"timm:{name}")


def trace(name, size, batch):
    """None for a model that this timm lacks, or that cannot be read. A family is a module of timm."""
    from timm.models import is_model, model_entrypoint

    try:
        recorded = timm_model(name).with_input({None: size}).graph(batch) if is_model(name) else None
    except cnncalc.Error:
        return None
    if recorded:
        graph = Graph(name, batch)  # without the reader's own records, which do not pickle
        vars(graph).update({key: getattr(recorded, key) for key in vars(graph)})
        graph.family = model_entrypoint(name).__module__.rpartition(".")[2]
        return graph
    return None


def read_graph(name, size, batch, cache):
    if not cache:
        return trace(name, size, batch)
    path = cache / f"{name}-{size}-{batch}.pkl"
    if not path.exists():
        path.write_bytes(pickle.dumps(trace(name, size, batch)))
    return pickle.loads(path.read_bytes())


def observe(folder, tables, cache):
    """For each table, its observations, each with its MACs."""
    rows = defaultdict(list)
    for table in tables:
        (path,) = folder.glob(f"*{table.name}.csv")
        for row in csv.DictReader(path.read_text().splitlines()):
            size, batch, ms = (row[f"{table.name[:5]}_{key}"] for key in ("img_size", "batch_size", "step_time"))
            rows[row["model"].partition(".")[0], int(size), int(batch)].append((table, float(ms), row["param_count"]))
    found = defaultdict(list)
    for (name, size, batch), own in sorted(rows.items()):
        graph = read_graph(name, size, batch, cache)
        if not (graph and all(node.op.is_counted for node in graph.nodes)):
            continue
        totals, convs = count(graph).totals, sum(node.op.kind == "conv" for node in graph.nodes)
        for table, ms, millions in own:
            if abs(totals.params / 1e6 - float(millions)) > 0.00501:
                continue  # it was timed after reparameterisation, or in another version
            amounts = total(work_of(graph, table.task, table.setting))
            if table.half_norms:
                amounts.pop("widened_bytes", None)
            if convs > 4 or has_attention(amounts):  # an MLP is neither a CNN nor a transformer
                found[table].append((Observation(graph.family, batch, amounts, ms), totals.macs))
    return found


def weighted(observations):
    groups = [(seen.family, has_attention(seen.amounts)) for seen in observations]
    sizes = Counter(groups)
    return [
        seen._replace(weight=(ATTENTION_WEIGHT if group[1] else 1) * sizes[group] ** -FAMILY_DAMPING)
        for seen, group in zip(observations, groups)
    ]


def macs_alone(cnns):
    """The baseline: one rate, by least squares on relative errors, with each family left out in turn."""
    speeds = np.array([macs / seen.ms for seen, macs in cnns])
    families = np.array([seen.family for seen, _ in cnns])
    rates = {name: (kept := speeds[families != name]).sum() / (kept**2).sum() for name in set(families)}
    return accuracy_of([1 / (speed * rates[name]) for speed, name in zip(speeds, families)])


def save(card):
    (FOLDER / f"{card.name}.json").write_text(json.dumps(card.to_dict(), indent=1) + "\n")


def fit_tables(options, targets):
    tables = [table for table in TABLES if options.card in (None, table.card)]
    found, fits = observe(options.folder, tables, options.cache), defaultdict(list)
    print(f"{'error on families left out, %':40}{'CNNs':>16}{'MACs alone':>16}{'with attention':>16}")
    print(f"{'':28}{'CNNs':>5}{'fams':>7}" + f"{'mean':>9}{'median':>7}" * 3)
    for table in tables:
        observations = weighted([seen for seen, _ in found[table]])
        fit = fit_rates(observations, table.task, table.setting)._replace(half_norms=table.half_norms)
        fits[table.card].append(fit)
        cnns = [row for row in found[table] if not has_attention(row[0].amounts)]
        scores = fit.accuracy, macs_alone(cnns), fit.attention_accuracy
        print(
            f"{table.card + ' ' + table.name[:14]:28}{len(cnns):5}{len({seen.family for seen, _ in cnns}):7}"
            + "".join(f"{100 * score.mean:9.1f}{100 * score.median:7.1f}" for score in scores)
        )
    if "rtx3090" in fits:  # the one card timed on both, and so the source of the extrapolation to training
        rates = {name: rate * (TERMS[name].unit != "call") for name, rate in fits["rtx3090"][0].rates.items()}
        steps = [seen for seen, _ in found[TABLES[-1]] if not has_attention(seen.amounts)]
        ratios = [seen.ms / sum(rates[name] * n for name, n in seen.amounts.items()) for seen in steps]
        low, middle, high = np.quantile(ratios, [0.05, 0.5, 0.95])
        print(f"rtx3090: training takes {middle:.2f} times what inference rates give (90%: {low:.2f} to {high:.2f})")
    if "rtx4090" in fits:
        targets.at_most("RTX 4090: mean error, %", 100 * fits["rtx4090"][0].accuracy.mean, 5)
        targets.at_most("RTX 4090: median error, %", 100 * fits["rtx4090"][0].accuracy.median, 3)
    for name, own in fits.items() if options.write else ():
        save(load_card(name)._replace(source=SOURCE, fits=tuple(own)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--cache", type=Path, help="a folder of your own for the traced graphs, which take minutes")
    parser.add_argument("--card", help="only this one")
    parser.add_argument("--calibration", type=Path, help="fit --card to this file of cnncalc calibrate")
    parser.add_argument("--write", action="store_true", help="update the cards in the package")
    options, targets = parser.parse_args(), Targets()
    if options.calibration and options.card:
        calibration = cnncalc.calibrate(refit=options.calibration)
        print(calibration)
        if options.write:
            own = calibration.card
            taken = {key: getattr(own, key) for key in ("memory_bytes", "cache_bytes", "source", "fits")}
            save(load_card(options.card)._replace(**taken))
    elif options.folder:
        if options.cache:
            options.cache.mkdir(exist_ok=True)
        warnings.simplefilter("ignore")
        gc.set_threshold(100_000)
        fit_tables(options, targets)
    else:
        parser.error("give a folder of tables, or --calibration with --card")
    targets.exit()


if __name__ == "__main__":
    main()
