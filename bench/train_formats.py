"""Trains a small GPT with each storage format, and compares its losses with torch.optim's in f32.

    train_formats.py run TEXT runs.json
    train_formats.py report runs.json [more.json ...] --plot curves.svg

All arms of a seed share their initial weights and batches. training/plan.py has the settings.
"""

import argparse
import itertools
import time
import zlib
from pathlib import Path

from training import results
from training.plan import ARMS, SETTINGS, SIZES


def run(arguments: argparse.Namespace) -> None:
    import torch  # a report needs none
    from training import loop

    on_gpu = arguments.device == "cuda"
    if on_gpu:
        if not torch.cuda.is_available():
            raise ValueError("PyTorch finds no GPU; try --device cpu --size tiny")
        loop.use_side_stream()
    size, text = SIZES[arguments.size], arguments.text.read_bytes()
    steps = size.steps if arguments.steps is None else arguments.steps
    if steps < 2:
        raise ValueError("--steps must be at least 2")
    corpus = loop.Corpus(text, size, arguments.device)
    done = results.Results(
        f"The {arguments.size} GPT, {steps} steps of {size.batch * size.context} tokens, "
        f"on a text of {len(text):,} bytes (CRC {zlib.crc32(text):08x})",
        f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}, PyTorch {torch.__version__}",
    )
    graph = on_gpu and not arguments.eager
    for name, seed, arm in itertools.product(arguments.settings, arguments.seeds, arguments.arms):
        setting = SETTINGS[name]
        if arm not in setting.arms:
            continue
        start = time.perf_counter()
        curve = loop.train(corpus, setting, arm, seed, round(steps * setting.share_of_steps), graph)
        seconds = time.perf_counter() - start
        done.runs.append(results.Run(name, arm, seed, seconds, curve))
        done.save(arguments.output)
        losses = f"training {curve[-1].training:.4f}, held out {curve[-1].held_out:.4f}"
        print(f"{name}, seed {seed}, {arm}: {losses} ({seconds:.1f} s)", flush=True)
    print(f"\n{results.format_table(done)}")


def report(arguments: argparse.Namespace) -> None:
    merged = results.load(arguments.files)
    print(results.format_table(merged))
    if arguments.save:
        merged.save(arguments.save)
    if arguments.plot:
        from training.chart import draw

        draw(merged, arguments.plot)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    runner = commands.add_parser("run", help="train, and save the results after every run")
    runner.set_defaults(command=run)
    runner.add_argument("text", type=Path)
    runner.add_argument("output", type=Path, help="a JSON file, which is replaced")
    runner.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    runner.add_argument("--size", choices=SIZES, default="10M")
    runner.add_argument("--steps", type=int, help="default: by size. Muon takes half as many")
    runner.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    runner.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    runner.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    runner.add_argument("--eager", action="store_true", help="use no CUDA graph")

    reporter = commands.add_parser("report", help="merge saved results, and print their table")
    reporter.set_defaults(command=report)
    reporter.add_argument("files", nargs="+", type=Path)
    reporter.add_argument("--save", type=Path, metavar="FILE", help="the merged results")
    reporter.add_argument("--plot", type=Path, metavar="FILE", help="the curves, as .svg or .png")

    arguments = parser.parse_args()
    try:
        arguments.command(arguments)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
