"""The peak memory of `gdlc train` and `gdlc predict` as a folder of shards grows."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.checkout import usage_of_gdlc

SPEC = "model Wide { input x: scalar[4096]  output y: scalar = linear(x) }"
SAMPLES = 1024  # in a shard, which then takes 16 MiB


def peak_mebibytes(*arguments):
    usage = usage_of_gdlc(*arguments)
    assert usage.exit_code == 0
    return usage.peak_bytes // 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, nargs="+", default=[32, 192])
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        spec, data = Path(name, "wide.gdl"), Path(name, "data")
        spec.write_text(SPEC)
        data.mkdir()
        for count in sorted(parser.parse_args().shards):
            for index in range(len(list(data.iterdir())), count):
                x = random.random((SAMPLES, 4096), np.float32)
                np.savez(data / f"{index}.npz", x=x, y=x[:, 0])
            run, common = Path(name, str(count)), ["--data", data, "--device", "cpu"]
            train = peak_mebibytes("train", spec, *common, "--out", run, "--epochs", 1)
            predict = peak_mebibytes("predict", run, *common, "-o", run / "y.npz")
            print(f"{16 * count} MiB of shards: train {train} MiB, predict {predict} MiB")


if __name__ == "__main__":
    main()
