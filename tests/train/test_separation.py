import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vmdpy import VMD

from edgeshm.forecast.separation import mode_gains, thermal, thermal_gains
from edgeshm.model.manifest import SeparationFit
from edgeshm.readings import Channel, Table
from edgeshm.readings.grid import choose_grid
from edgeshm.readings.time import MINUTE
from edgeshm_train.separation import fit_separation

DAYS = np.arange(1440) / 144
NOISE = np.random.default_rng(0).normal(size=(3, len(DAYS)))
SLOW = 10 * np.sin(2 * np.pi * DAYS) + 3 * DAYS
HUM = 4 * np.sin(2 * np.pi * 9 * DAYS)


def fitted(target, driver):
    table = Table(
        np.arange(1440) * 10 * MINUTE, np.column_stack([target, driver]), (Channel("S"), Channel("T", "driver"))
    )
    return table, fit_separation(table, choose_grid(table), table.columns("target"))


TABLE, FIT = fitted(SLOW + 3 * NOISE[0], SLOW + 0.1 * NOISE[1])


def bank(signal, gains):
    return np.fft.irfft(np.fft.rfft(np.concatenate([signal, signal[::-1]])) * gains)[..., : len(signal)]


def test_the_frozen_filter_bank_gives_the_modes_of_vmdpy():
    signal = (SLOW + HUM + NOISE[0])[:720]
    modes, _, centres = VMD(signal, 2304, 0, 4, True, 0, 1e-9)
    ours = bank(signal, mode_gains(centres[-1], 2304, np.fft.rfftfreq(1440)))
    assert np.abs(ours - modes).max() < 0.01 * signal.std()


def test_each_output_is_the_newest_sample_of_the_bank_on_its_window():
    window = TABLE.values[500 - FIT.window : 500, 0]
    assert thermal(FIT, TABLE.values)[499, 0] == pytest.approx(bank(window, thermal_gains(FIT, FIT.window)[0])[-1])


def test_live_load_is_taken_out_and_drivers_pass_unchanged():
    parts = thermal(FIT, TABLE.values)
    assert np.std(parts[:, 0] - SLOW) < 0.7 * np.std(TABLE.values[:, 0] - SLOW)
    assert np.array_equal(parts[:, 1], TABLE.values[:, 1])


@pytest.mark.parametrize("driven", [True, False])
def test_a_fast_mode_is_thermal_only_if_a_driver_shares_it(driven):
    _, fit = fitted(SLOW + HUM + 0.3 * NOISE[0], SLOW + driven * HUM + 0.3 * NOISE[1])
    mode = np.abs(fit.centres[0] * 144 - 9).argmin()
    assert fit.centres[0, mode] * 144 == pytest.approx(9, abs=0.3)
    assert fit.is_thermal[0, mode] == driven


@given(st.integers(200, 1400), st.integers(0, 100))
def test_only_the_trailing_window_counts(stop, seed):
    rows = np.where(np.random.default_rng(seed).random(TABLE.values.shape) < 0.2, np.nan, TABLE.values)
    whole = thermal(FIT, rows)
    assert np.array_equal(np.isnan(whole), np.isnan(rows))
    assert np.allclose(thermal(FIT, rows[stop - FIT.window : stop])[-1], whole[stop - 1], equal_nan=True)


@pytest.mark.parametrize("level", [5.0, np.nan])
def test_a_channel_with_nothing_to_separate_passes_through_a_stored_fit(level):
    table, fit = fitted(np.full(1440, level), SLOW)
    stored = SeparationFit.model_validate_json(fit.model_dump_json())
    assert np.array_equal(thermal(stored, table.values), table.values, equal_nan=True)
