"""Tables for the tests of analyses, and sites in this process that remember their releases as a node does."""

import dataclasses

import numpy as np
import pandas as pd

import syftnode as sy
from syftnode.analysis.sites import LocalJob, LocalSite
from syftnode.privacy.coverage import Store
from syftnode.stats.registry import start_site


def trial(seed=0, rows=600):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": draw.uniform(30, 85, rows).round(2),
            "bp": draw.normal(130, 15, rows).round(3),
            "platelets": draw.normal(2.5e11, 6e10, rows),
            "dose": draw.uniform(1e-7, 9e-7, rows),
            "smoker": draw.integers(2, size=rows),
            "arm": draw.choice(["control", "treated"], rows),
            "grade": draw.choice(["I", "II", "III"], rows, p=[0.25, 0.45, 0.3]),
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(draw.integers(1500, size=rows), "D"),
        }
    )
    risk = (frame.age - 57) / 30 - 0.6 * (frame.arm == "treated") + (frame.platelets - 2.5e11) / 2e11 + 1e6 * frame.dose
    frame["relapse"] = (draw.random(rows) < 1 / (1 + np.exp(0.3 - risk))).astype(int)
    frame["days"] = np.ceil(draw.exponential(60, rows) / np.exp(risk)) * 7
    frame["visits"] = draw.poisson(frame.days / 200 * np.exp(risk / 2))
    return frame


def gbsg2_with_gaps(seed=0):
    from lifelines.datasets import load_gbsg2

    frame, draw = load_gbsg2().sample(frac=1, random_state=seed, ignore_index=True), np.random.default_rng(seed)
    for name, gaps in {"tsize": 4, "progrec": 7, "menostat": 2, "age": 1}.items():
        frame.loc[draw.choice(len(frame), gaps, replace=False), name] = np.nan
    return frame


def shares(frame, sites=3):
    return {name: frame[at::sites] for at, name in enumerate("abcd"[:sites])}


def virtual(frames, min_cell=1, person=None, **options):
    frames = shares(frames) if isinstance(frames, pd.DataFrame) else frames
    nodes = [sy.VirtualWorker(id=name, datasets={"t": frame}, person=person) for name, frame in frames.items()]
    return sy.Table(nodes, "t", min_cell, **options)


class _RememberingJob(LocalJob):
    def __init__(self, name, start, entries):
        super().__init__(name, start)
        self.entries = entries

    def step(self, step, given):
        if step == "start":
            return super().step(step, given)
        self._site.guard.remember_in(store := Store(self.entries))
        message = super().step(step, given)
        self.entries.update(store.changes)
        return message


@dataclasses.dataclass(frozen=True, eq=False)
class _Remembering(LocalSite):
    secret: bytes = b""
    entries: dict = dataclasses.field(default_factory=dict)

    def open(self, spec, subject, reason):
        def start():
            return start_site(subject, self.rows(spec), spec.min_cell, (), self.secret, self._keys.sign)

        return _RememberingJob(self.name, start, self.entries)


def remembering(frames, seed=0, person=None, before=None):
    """Under the default rules. A hold raises HeldError. With `before`, it is a new version of that table."""
    table = virtual(frames, 5, person)
    entries = [each.entries for each in before._sites] if before else [{} for _ in table.sites]
    sites = zip(table._sites, entries, strict=True)
    table._set_sites(
        [_Remembering(**vars(each), secret=f"{seed} {each.name}".encode(), entries=e) for each, e in sites]
    )
    return table
