import re
from dataclasses import replace

import numpy as np
import pytest
from torch import nn

from browser import DESKTOP, PHONE, open_page
from edgeshm.forecast.cleaning import GOOD
from edgeshm.readings import Channel
from edgeshm.readings.time import HOUR
from edgeshm.site import Site
from edgeshm_train import report, training
from edgeshm_train.outcome import Outcome
from edgeshm_train.report import forecasts, inputs, readings
from edgeshm_train.report.verdict import judge
from edgeshm_train.simulation import simulate

HOSTILE = '<img src=x onerror="alert(1)">'


def outcome_of(table, folder, **train):
    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "Outcome", lambda *parts: found.append(Outcome(*parts)) or found[0])
        training.train(table, Site(name=HOSTILE, train={"epochs": 1} | train), folder)
    return found[0]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """A small Informer-SEnet. The first target has a gap of 30 hours and one spike."""
    table = simulate(days=25, targets=2, drivers=2, step=HOUR, seed=4)
    table.values[100:130, 0] = np.nan
    table.values[300, 0] += 5000
    sizes = {"width": 8, "heads": 2, "feed_forward": 8}
    return outcome_of(table, tmp_path_factory.mktemp("small") / "model", model="informer-senet", sizes=sizes)


def verdict_for(outcome, **scores):
    manifest = outcome.manifest.model_copy(update={"scores": outcome.manifest.scores.model_copy(update=scores)})
    return judge(replace(outcome, manifest=manifest), forecasts.ranked_targets(manifest), [])


@pytest.mark.parametrize(
    ("error", "coverage", "colour", "said"),
    [
        (0.7, 0.9, "green", "clearly better"),
        (0.95, 0.9, "amber", "a little better"),
        (0.7, 0.6, "amber", "too narrow"),
        (1.2, 0.9, "red", "Do not rely"),
        (np.nan, np.nan, "red", "Do not rely"),
    ],
)
def test_the_verdict_follows_the_scores(outcome, error, coverage, colour, said):
    verdict = verdict_for(outcome, error=error, coverage=coverage)
    assert verdict.colour == colour and said in verdict.headline


def test_a_short_backtest_is_never_green(outcome):
    assert (
        verdict_for(outcome, error=0.5, coverage=0.9, start=outcome.manifest.scores.end - 30 * HOUR).colour == "amber"
    )


def test_gaps_and_repairs_are_counted(outcome):
    record = readings.channel_records(outcome.dataset)[0]
    assert (record.channel.name, record.gaps, record.longest_gap, record.coverage) == ("strain-1", 1, 30 * HOUR, 0.95)
    assert (record.repair_row, record.largest_repair) == (300, pytest.approx(5000, rel=0.02))
    assert record.filled + record.repaired < (outcome.dataset.flags[:, 0] != GOOD).sum()


class FollowsOneInput(nn.Module):
    """Gives the last day of one input as the course of both targets."""

    def __init__(self, column):
        super().__init__()
        self.column = column

    def forward(self, past, future):
        return past[:, :, self.column, None].expand(-1, -1, 2)


def test_the_permutation_test_finds_the_one_input_that_a_network_reads(outcome):
    rises = {one.name: one.rise for one in inputs.permutation_test(replace(outcome, network=FollowsOneInput(3)))}
    assert rises["temperature-1"] == 0
    assert rises["temperature-2"] == rises["All drivers together"] != 0


def test_se_weights_are_given_for_each_channel(outcome):
    weights = dict(inputs.se_weights(outcome))
    assert sorted(weights) == sorted(outcome.dataset.gridded.names)
    assert all(0 < weight < 1 for weight in weights.values())
    assert inputs.se_weights(replace(outcome, network=FollowsOneInput(0))) == []


def test_every_figure_on_the_page_is_a_number(outcome):
    text = re.sub("<style>.*</style>", "", report.render(outcome).decode(), flags=re.DOTALL)
    assert not re.search(r"\b(nan|inf|None)\b", text)


def test_200_channels_with_chinese_names_stay_usable(tmp_path):
    table = simulate(days=8, targets=180, drivers=20, step=2 * HOUR)
    channels = [replace(channel, name=f"主梁跨中截面底板测点{index}") for index, channel in enumerate(table.channels)]
    channels[0] = Channel(HOSTILE, unit=HOSTILE)
    table.values[:, 1] = 0
    training.train(replace(table, channels=tuple(channels)), Site(train={"model": "seasonal"}), tmp_path / "model")
    path = tmp_path / "model" / "report.html"
    assert path.stat().st_size < 1_000_000
    with open_page(path.as_uri(), DESKTOP) as page:
        assert page.locator("main > :first-child").get_attribute("class").startswith("verdict")
        assert f"left out {channels[1].name}" in page.inner_text(".verdict")
        assert page.locator("img").count() == 0
        plotted = set(page.locator("figcaption b").all_text_contents())
        assert plotted >= {channel.name for channel in channels[:180]} - {channels[1].name}
        assert page.evaluate("document.documentElement.scrollHeight") < 9000
        page.set_viewport_size({"width": PHONE, "height": 800})
        page.locator("summary").first.click()
