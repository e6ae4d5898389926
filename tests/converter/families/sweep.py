"""Tests the converter's table of families against transformers and vLLM, or writes it anew."""

import argparse
import functools
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

import manual
import table
import torch
from earning import earn
from entries import Entry
from scheme_trial import earn_schemes, verify_schemes
from tiny_configs import model_types
from trial import LOADERS, Trial

SECONDS_FOR_A_FAMILY = 600


class TookTooLong(BaseException):
    """No loader's failure, so nothing may take it for one."""


def update(model_type, folder, notes):
    try:
        trial = Trial(model_type, folder, notes, built_in=False)
    except Exception as error:
        notes.append(f"no tiny model: {error!r:.200}")
        entry = Entry(model_type, "")
        entry.loaders = dict.fromkeys(LOADERS, "untested")
        return table.to_json(entry)
    entry, verdicts = earn(model_type, trial)
    entry.loaders = verdicts
    if "reads" in verdicts.values():
        earn_schemes(entry, trial)
    return table.to_json(entry)


def update_schemes(model_type, folder, notes):
    entry = table.from_json(table.read()[model_type], model_type)
    if "reads" in entry.loaders.values():
        earn_schemes(entry, Trial(model_type, folder, notes, built_in=False))
    return table.to_json(entry)


def verify(model_type, folder, notes):
    family = table.read()[model_type]
    loaders = [loader for loader, verdict in family["loaders"].items() if verdict == "reads"]
    entry = table.from_json(family, model_type)
    trial = loaders and Trial(model_type, folder, notes, built_in=True)
    for loader in loaders:
        outcome = trial.outcome(entry, loader)
        assert outcome is True, f"{loader}: {outcome or 'nothing was tried'}"
    if loaders:
        verify_schemes(entry, trial)
    return family


def work(job, model_type):
    """In a process of its own, since the loaders leave much behind."""

    def give_up(*_):
        raise TookTooLong

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(SECONDS_FOR_A_FAMILY)
    start, notes, family = time.process_time(), [], None
    with tempfile.TemporaryDirectory() as folder:
        try:
            family = job(model_type, Path(folder), notes)
        except (Exception, TookTooLong) as error:
            notes.append(f"{error!r:.500}")
    return model_type, family, notes, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(prog="scripts/families", description=__doc__)
    parser.add_argument("model_types", nargs="*", help="by default all that transformers has")
    for flag, job, text in [
        ("--update", update, "write their entries and the manual"),
        ("--update-schemes", update_schemes, "the same, keeping which layers are converted"),
    ]:
        parser.add_argument(flag, dest="update", action="store_const", const=job, help=text)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable()

    job = functools.partial(work, options.update or verify)
    names, failed = options.model_types or model_types(), []
    with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
        for name, family, notes, seconds in pool.imap_unordered(job, names):
            verdicts = " ".join(f"{k}={v}" for k, v in family["loaders"].items()) if family else ""
            print(
                f"{name}: {verdicts or 'FAILED'} ({seconds:.1f} s)",
                *dict.fromkeys(notes),
                sep="\n  ",
                flush=True,
            )
            if family is None:
                failed.append(name)
            elif options.update:
                table.write(table.read() | {name: family})
    if options.update:
        manual.write(table.read())
    if failed:
        sys.exit(f"{len(failed)} of {len(names)} failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
