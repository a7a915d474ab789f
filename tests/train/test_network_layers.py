import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from edgeshm.errors import InputError
from edgeshm.model.manifest import Shape
from edgeshm_train.networks import architecture, build, input_weights, specify
from edgeshm_train.networks.attention import FullAttention, ProbSparse, sample_keys, sparse_count
from edgeshm_train.networks.cpu import Dense, Dropout
from edgeshm_train.networks.layers import CircularConvolution, Distilling, FeedForward, SqueezeExcitation
from edgeshm_train.networks.transformer import Layer, Sizes

DAY = Shape(batch=1, past_length=144, past_features=4, future_length=144, future_features=2, outputs=1)
SMALL = {"width": 16, "heads": 2, "feed_forward": 32}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def one_head_by_the_equations(queries, keys, values, sample, selected, masked):
    """Equations 2 and 3 of the Informer-SEnet paper, one query at a time."""
    length, width = queries.shape
    measures = []
    for query in queries:
        products = [query @ keys[key] / math.sqrt(width) for key in sample]
        measures.append(max(products) - sum(products) / length)
    chosen = sorted(range(length), key=lambda position: (-measures[position], position))[:selected]
    rows = []
    for position, query in enumerate(queries):
        seen = range(position + 1 if masked else length)
        weights = [math.exp(query @ keys[key] / math.sqrt(width)) if position in chosen else 1 for key in seen]
        rows.append(sum(weight * values[key] for key, weight in zip(seen, weights, strict=True)) / sum(weights))
    return np.array(rows)


@given(
    length=st.integers(1, 40), heads=st.integers(1, 3), width=st.integers(1, 6), masked=st.booleans(), data=st.data()
)
def test_probsparse_follows_the_papers_equations(length, heads, width, masked, data):
    selected, samples = data.draw(st.integers(1, length)), data.draw(st.integers(1, length))
    sample = sample_keys(length, samples, seed=1)
    packed = torch.randn(2, length, 3, heads, width, dtype=torch.float64)
    layer = ProbSparse(heads=heads, head_width=width, selected=selected, sample=sample, masked=masked)
    context = layer(packed.flatten(2)).view(2, length, heads, width)
    for row, head in np.ndindex(2, heads):
        parts = packed[row, :, :, head].transpose(0, 1).numpy()
        expected = one_head_by_the_equations(*parts, sample.tolist(), selected, masked)
        np.testing.assert_allclose(context[row, :, head], expected, atol=1e-9)


@pytest.mark.parametrize("masked", [False, True])
def test_probsparse_with_every_query_selected_is_full_attention(masked):
    packed = torch.randn(3, 50, 3 * 32, requires_grad=True)
    sizes = {"heads": 4, "head_width": 8, "masked": masked}
    sparse = ProbSparse(**sizes, selected=50, sample=sample_keys(50, 20, seed=0))(packed)
    full = FullAttention(**sizes)(packed)
    torch.testing.assert_close(sparse, full)
    torch.testing.assert_close(*(torch.autograd.grad(result.square().sum(), packed) for result in (sparse, full)))


def test_the_earlier_query_wins_a_tie():
    layer = ProbSparse(heads=1, head_width=2, selected=3, sample=torch.tensor([0, 5]), masked=False)
    assert layer.select(torch.ones(1, 1, 40, 2), torch.ones(1, 1, 40, 2)).flatten().tolist() == [0, 1, 2]


@given(length=st.integers(1, 5000), factor=st.integers(1, 20), seed=st.integers(0, 200))
def test_sampled_keys_are_distinct_and_inside_the_sequence(length, factor, seed):
    sample = sample_keys(length, sparse_count(length, factor), seed).tolist()
    assert sample == sorted(set(sample))
    assert 0 <= sample[0] <= sample[-1] < length


def test_the_key_sample_never_changes():
    """It is not stored, so saved weights depend on it."""
    assert sample_keys(144, 6, seed=0).tolist() == [20, 42, 58, 78, 108, 129]


def test_informer_senet_has_the_papers_sizes():
    network = build(specify("informer-senet", DAY))
    sparse = [(layer.selected, layer.masked) for layer in network.modules() if isinstance(layer, ProbSparse)]
    assert sparse == [(25, False), (25, False), (20, False), (30, True), (30, True)]
    assert network.encoder(torch.zeros(1, 144, 4)).shape == (1, 36, 256)
    assert 7.5e6 < sum(weight.numel() for weight in network.parameters()) < 7.6e6
    assert (architecture("informer-senet").training.learning_rate, architecture("informer-senet").training.epochs) == (
        1e-4,
        120,
    )


def test_the_second_papers_transformer_has_its_sizes():
    shape = DAY.model_copy(update={"past_length": 4, "future_length": 1})
    network = build(specify("bridge-transformer", shape))
    assert (len(network.encoder.layers), len(network.decoder.layers)) == (6, 6)
    assert network.encoder.layers[0].attention.project.weight.shape == (3 * 8 * 64, 250)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("informer-senet", {"Encoder", "Decoder", "ProbSparse", "Distilling", "SqueezeExcitation"}),
        ("informer-senet-no-se", {"Encoder", "Decoder", "ProbSparse", "Distilling"}),
        ("informer-senet-no-decoder", {"Encoder", "ProbSparse", "Distilling", "SqueezeExcitation"}),
        ("informer-senet-no-encoder", {"Decoder", "ProbSparse", "SqueezeExcitation"}),
        ("informer-encoder", {"Encoder", "ProbSparse", "Distilling"}),
        ("transformer", {"Encoder", "Decoder"}),
        ("transformer-encoder", {"Encoder"}),
    ],
)
def test_each_variant_has_only_its_own_parts(name, parts):
    found = {type(module).__name__ for module in build(specify(name, DAY, **SMALL)).modules()}
    assert found & {"Encoder", "Decoder", "ProbSparse", "Distilling", "SqueezeExcitation"} == parts


def test_weights_fit_any_batch_and_window_lengths():
    other = DAY.model_copy(update={"batch": 500, "past_length": 9, "future_length": 3})
    day, short = (build(specify("informer-senet", shape, **SMALL)) for shape in (DAY, other))
    short.load_state_dict(day.state_dict())
    assert short(torch.zeros(2, 9, 4), torch.zeros(2, 3, 2)).shape == (2, 3, 1)


def test_cutting_a_layer_to_the_horizon_changes_none_of_its_rows():
    sizes = Sizes(width=16, heads=2, head_width=8, feed_forward=32, dropout=0, factor=2)
    layer = Layer(sizes, length=40, seed=0, masked=True, cross=True)
    tokens, memory = torch.randn(2, 40, 16), torch.randn(2, 7, 16)
    torch.testing.assert_close(layer(tokens, memory, skip=15), layer(tokens, memory)[:, 15:])


def test_distilling_is_convolution_elu_and_max_pooling():
    layer, tokens = Distilling(6), torch.randn(2, 11, 6)
    convolution = nn.Conv1d(6, 6, 3, padding=1, padding_mode="circular")
    convolution.weight.data = layer.convolution.weight.view(6, 3, 6).transpose(1, 2)
    convolution.bias = layer.convolution.bias
    expected = nn.Sequential(convolution, nn.ELU(), nn.MaxPool1d(3, 2, 1))(tokens.transpose(1, 2))
    torch.testing.assert_close(layer(tokens), expected.transpose(1, 2))
    assert CircularConvolution(6, 4)(tokens[:, :1]).shape == (2, 1, 4)


def test_se_scales_each_feature_by_one_weight_for_the_whole_window():
    layer, tokens = SqueezeExcitation(256, reduction=16), torch.randn(2, 9, 256)
    assert layer.squeeze.weight.shape == (16, 256)
    torch.testing.assert_close(layer(tokens) / tokens, layer.weights(tokens.flip(1))[:, None].expand(2, 9, 256))


def test_input_weights_are_given_only_by_networks_with_se():
    past = torch.randn(5, 144, 4)
    weights = input_weights(build(specify("informer-senet", DAY, **SMALL)), past)
    assert weights.shape == (5, 4)
    assert ((weights > 0) & (weights < 1)).all()
    assert input_weights(build(specify("informer", DAY, **SMALL)), past) is None


def test_dense_is_linear_at_sizes_where_it_takes_the_faster_way(monkeypatch):
    monkeypatch.setattr("edgeshm_train.networks.cpu._HAS_AVX512", True)
    layer, tokens = Dense(128, 96), torch.randn(32, 128, 128, requires_grad=True)
    fast, plain = layer(tokens[:, 20:]), nn.Linear.forward(layer, tokens[:, 20:])
    torch.testing.assert_close(fast, plain)
    gradients = (torch.autograd.grad(result.square().mean(), (tokens, layer.weight)) for result in (fast, plain))
    torch.testing.assert_close(*gradients)


def test_feed_forward_gives_the_same_in_parts():
    layer, tokens = FeedForward(2, 4096), torch.randn(5, 500, 2)
    torch.testing.assert_close(layer(tokens), torch.stack([layer(window[None])[0] for window in tokens]))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    dropped = Dropout(share)(torch.ones(99_999, 4))
    np.testing.assert_allclose((dropped == 0).float().mean(0), share, atol=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)
    assert Dropout(share).eval()(torch.ones(9)).tolist() == [1] * 9


def test_sizes_of_absent_parts_are_ignored():
    assert specify("lstm", DAY, width=8, heads=3, dropout=None).sizes == {
        "width": 8,
        "encoder_layers": 2,
        "dropout": 0.1,
    }


def test_an_unknown_name_is_refused_with_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'informer-senet'"):
        specify("informer-sent", DAY)


def test_a_network_too_large_to_export_is_refused_before_it_is_built():
    with pytest.raises(InputError, match="million weights"):
        specify("bilstm", DAY.model_copy(update={"outputs": 500}), width=2048)
