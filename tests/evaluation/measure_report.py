"""The size and load time of a report of 2,500 episodes: python measure_report.py DATASET OUT

The first 20 episodes of DATASET give the wrist videos and the lengths. Each is packed once at each quality
and repeated. The scores are made up, and the heat is noise, which compresses worse than a model's.
"""

import shutil
import statistics
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from made_up import AT_ONE, LEAD, STRIDE, entry
from playwright.sync_api import sync_playwright
from test_evaluation_page import FLAGS

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.data.labels import Label
from fdjax.evaluation import media, report
from fdjax.evaluation.assessment import assess

EPISODES, SOURCES, LOADS = 2500, 20, 3
FIRST_PICTURE = """
document.addEventListener("seeked", () => (window.firstPicture ??= performance.now()), true);
"""
TIMES = """async () => {
  const pause = () => new Promise((resume) => setTimeout(resume, 20));
  while (!window.firstPicture) await pause();
  const start = performance.now();
  location.hash = `#episode-${report.episodes.at(-1).episode_index}`;
  await new Promise((resume) => document.addEventListener("seeked", resume, true));
  const whole = performance.getEntriesByType("navigation")[0].domContentLoadedEventEnd;
  return [window.firstPicture, whole, performance.now() - start];
}"""


def build(dataset, out):
    sources, random = Dataset(dataset, DataSettings()).episodes()[:SOURCES], np.random.default_rng(0)
    lengths = [sources[index % SOURCES].meta.length for index in range(EPISODES)]
    entries = []
    for index, length in enumerate(lengths):
        scores, failed = random.normal(0, 0.3, length - LEAD), index % 2 == 0
        scores[length // 2 :] += failed * random.uniform(0, 3)
        label = Label(False, STRIDE * (length // 2), "", f"mode {index % 40}") if failed else Label(True)
        entries.append(entry(index, scores, label))
    start = time.process_time()
    assessment, packed, costs = assess(entries, AT_ONE), {}, {}
    print(f"{sum(lengths)} frames. Metrics: {time.process_time() - start:.1f} CPU seconds")

    def pack(curve, threshold, _, rate, quality):
        source, length = curve.episode_index % SOURCES, lengths[curve.episode_index]
        if (source, quality) not in packed:
            start, heat = time.process_time(), random.random((length - LEAD, 1, 8, 8))
            pictures = sources[source].images("wrist", range(length))
            shown = media.Media(STRIDE * np.arange(length), heat, [pictures])
            packed[source, quality] = media.pack(curve, threshold, shown, rate, quality)
            costs.setdefault(quality, []).append(time.process_time() - start)
        return packed[source, quality]._replace(episode_index=curve.episode_index)

    with patch.object(report, "pack", pack):
        _, page = report.write_report(out, assessment, lambda _: None, ["wrist"], 10.0)
    for quality, seconds in costs.items():
        print(f"{quality}: {statistics.mean(seconds):.2f} CPU seconds an episode")
    print(f"{page}: {page.stat().st_size / 1e6:.1f} MB")
    return page


def load(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for _ in range(LOADS):
            page = browser.new_page()
            page.add_init_script(FIRST_PICTURE)
            page.goto(path.resolve().as_uri())
            print(
                "First picture {:.0f} ms, whole file {:.0f} ms, last episode {:.0f} ms".format(
                    *page.evaluate(TIMES)
                )
            )
            page.close()


if __name__ == "__main__":
    load(build(sys.argv[1], Path(sys.argv[2])))
