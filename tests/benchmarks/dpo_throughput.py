"""Measures DPO beside TRL's DPOTrainer, in pairs a second for one epoch, with the same model, rows and settings."""

import argparse
import functools
import re
import statistics
import sys
import tempfile
from pathlib import Path

import torch
import transformers

from tests.benchmarks import pairs, throughput
from tests.benchmarks.throughput import ON_GPU
from tests.support import jobs

# TRL's kinds, by when they compute the reference.
REFERENCES = {"precomputed": "precomputed", "tuned": "in each step"}
# How many solved problems come before the question, and what the batch is divided by to keep the run short.
PROMPTS = {"short": (0, 1), "long": (2, 2)}
# TRL trains the adapter itself in bf16.
LOSS_TOLERANCE = 0.03 if ON_GPU else 1e-3


def pairs_from(problems, count, shots):
    """Prefer each problem's own solution to another problem's. No two pairs have any text in common."""
    if len(problems) < count * (2 + shots):
        sys.exit(f"{count} pairs need {count * (2 + shots)} problems, and the file has {len(problems)}.")
    rows = []
    for place in range(count):
        own, other, *solved = problems[place::count][: 2 + shots]
        earlier = [each[key] for each in solved for key in ("question", "answer")]
        rows.append(pairs.pair(pairs.turns(*earlier, own["question"]), own["answer"], other["answer"]))
    return rows


def measure(job, folder, kind, trl_python):
    """Run one epoch of DPO with the trainer or with a kind of TRL. Return its report, with its pairs a second."""
    job = jobs.merged(job, {"spec": {"objective": {"type": "dpo"}, "model": {"chatTemplate": pairs.TEMPLATE}}})
    if kind == "qlorajob":
        report, log = throughput.ours_with_log(job, folder)
        assert report["rowsSkipped"] == report["rowsTruncated"] == 0, "TRL would train on other tokens"
        (seconds,) = re.findall(r"the reference took ([\d.]+) s", log)
        report |= {"tokens": report["sources"][0]["tokens"], "referenceSeconds": float(seconds)}
    else:
        report = throughput.theirs(job, folder, kind, trl_python)
    # On a GPU, the first step compiles kernels.
    in_steps = report["tokens"] / report["medianTokensPerSecond" if ON_GPU else "tokensPerSecond"]
    count = len(report["losses"]) * job["spec"]["training"]["batchSize"]
    seconds = {"pairsPerSecond": in_steps + report["referenceSeconds"], "pairsPerSecondInSteps": in_steps}
    return report | {key: count / each for key, each in seconds.items()}


def run_once(options, data, kind, micro_batch_size):
    with tempfile.TemporaryDirectory() as name:
        job = throughput.job_for(options, data, options.checkpointing, name)
        job = jobs.merged(job, {"spec": {"training": {"microBatchSize": micro_batch_size}}})
        report = measure(job, Path(name), kind, options.trl_python)
    assert kind == "qlorajob" or report["checkpointed"] == (options.checkpointing == "always"), report
    figures = f"{report['pairsPerSecond']:.3f} pairs/s, {report['peakMemoryBytes'] / 2**20:.0f} MiB"
    print(f"{REFERENCES.get(kind, kind)}, micro-batch {report['microBatchSize']}: {figures}", flush=True)
    return report


def search(run, kinds, sizes):
    """Try TRL's micro-batches in rising order until one is slower, and then its other kinds with the fastest."""
    tried = {}

    def fastest():
        return max(tried, key=lambda setting: tried[setting]["pairsPerSecond"])

    for size in sizes:
        tried[kinds[0], size] = run(kinds[0], size)
        if fastest()[1] != size:
            break
    size = fastest()[1]
    tried |= {(kind, size): run(kind, size) for kind in kinds[1:]}
    return tried, fastest()


def describe(rows, model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.removeprefix("file://"))

    def mean_length(*columns):
        texts = (
            tokenizer.apply_chat_template(row[name], chat_template=pairs.TEMPLATE) for row in rows for name in columns
        )
        return statistics.mean(len(text["input_ids"]) for text in texts)

    return f"{mean_length('prompt'):.0f} tokens in a prompt and {mean_length('chosen', 'rejected'):.0f} in an answer"


def print_table(reports, best):
    def median(setting, key):
        return statistics.median(each[key] for each in reports[setting])

    print("\n| Trainer | Reference | Micro-batch | Pairs/s | Steps only | Peak MiB | Speed | Memory | Last loss |")
    print("|---" * 9 + "|")
    for setting, (first, *_) in reports.items():
        who = ("qlorajob", "precomputed") if setting[0] == "qlorajob" else ("TRL", REFERENCES[setting[0]])
        speeds = (f"{median(setting, key):.3f}" for key in ("pairsPerSecond", "pairsPerSecondInSteps"))
        ratios = (f"{median(setting, key) / median(best, key):.2f}" for key in ("pairsPerSecond", "peakMemoryBytes"))
        peak, loss = f"{median(setting, 'peakMemoryBytes') / 2**20:,.0f}", f"{first['losses'][-1]:.4f}"
        print("|", " | ".join((*who, str(first["microBatchSize"]), *speeds, peak, *ratios, loss)), "|", flush=True)


def compare(options, data, kinds, sizes):
    """Return TRL's fastest kind and micro-batch. The trainer runs with that micro-batch, and with its own choice."""
    run = functools.partial(run_once, options, data)
    tried, best = search(run, kinds, sizes)
    ours = [("qlorajob", best[1])] + [("qlorajob", None)] * (best[1] < options.batch_size)
    reports = {setting: [report] for setting, report in tried.items()} | {each: [run(*each)] for each in ours}
    for setting in [best, *ours] * (options.repeats - 1):
        reports[setting].append(run(*setting))
    print_table(reports, best)
    expected = tried[best]["losses"]
    error = max(abs(a - b) for found, *_ in reports.values() for a, b in zip(found["losses"], expected, strict=True))
    print(f"\nThe losses differ by at most {error:.1e}.")
    assert error < LOSS_TOLERANCE, "the trainers did not learn the same"
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path, help="JSON Lines with the columns question and answer")
    throughput.add_shared_arguments(parser, batch_size=16 if ON_GPU else 4, max_length=2048)
    parser.add_argument("--checkpointing", choices=("never", "always"), default="never", help="for both trainers")
    parser.add_argument("--prompts", choices=PROMPTS, action="append", help="measure only these; can be repeated")
    options = parser.parse_args()
    print(torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads")
    kinds, largest = [*REFERENCES], options.batch_size
    for name, (shots, divisor) in PROMPTS.items():
        if name not in (options.prompts or PROMPTS):
            continue
        own = argparse.Namespace(**vars(options) | {"batch_size": max(1, options.batch_size // divisor)})
        rows = pairs_from(pairs.read(options.problems), own.steps * own.batch_size, shots)
        print(f"\n{len(rows)} pairs with {name} prompts: {describe(rows, options.model)}", flush=True)
        # Longer rows fill a pass sooner, so a larger micro-batch has even less to gain.
        sizes = [size for size in throughput.divisors_of(own.batch_size) if size <= largest]
        sizes = [size for size in sizes if size in (options.trl_micro_batch or sizes)] or sizes[-1:]
        with tempfile.TemporaryDirectory() as folder:
            kind, largest = compare(own, pairs.write(rows, Path(folder, "pairs.jsonl")), kinds, sizes)
        kinds = [kind]


if __name__ == "__main__":
    main()
