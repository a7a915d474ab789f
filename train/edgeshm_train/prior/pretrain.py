"""Makes the prior from simulated structures alone: `python -m edgeshm_train.prior.pretrain CHECKPOINT`.

Each round simulates new sites on the spare cores, and trains on the newest of all that have been simulated. A run
goes on from its checkpoint. The learning rate falls only in the last rounds, and the checkpoint from before those is
kept too, so a run with more `--rounds` goes on from there.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
import typer
from torch import Tensor, nn

from edgeshm.atomic import replacing
from edgeshm.forecast.tokens import FEATURES, token_shape
from edgeshm_train.examples import EncodedExamples
from edgeshm_train.fitting import Trainer, TrainingPlan, best_device
from edgeshm_train.networks import build
from edgeshm_train.prior import WEIGHTS, specify_compact
from edgeshm_train.prior.corpus import simulate_corpus, simulate_rounds

PLAN = TrainingPlan(learning_rate=2e-3, batch=512, epochs=1, loss="relative quantile", weight_decay=0.1, muon=True)
_WARM_UP_STEPS = 150
# How often each window is trained on, and how many rounds' windows are kept. A site's take 1.5 MB.
_USES, _KEPT_ROUNDS = 3, 16
_HELD_OUT_SEED = 10**9


def run(
    network: nn.Module,
    checkpoint: Path,
    rounds: int,
    falling: int,
    simulate: Callable[[range], Iterable[EncodedExamples]],
    held_out: EncodedExamples,
) -> None:
    trainer, first = Trainer(network, PLAN), 0
    steady, fallen = checkpoint, checkpoint.with_suffix(f".{rounds}-{falling}")
    if saved := next((path for path in (fallen, steady) if path.exists()), None):
        state = torch.load(saved, best_device())
        trainer.restore(state)
        first = state["round"]
    kept: deque[list[Tensor]] = deque(maxlen=_KEPT_ROUNDS)
    for done, new in enumerate(simulate(range(first, rounds)), first):
        kept.append([torch.as_tensor(part, device=best_device()) for part in (new.past, new.future, new.truth)])
        torch.manual_seed(done)
        steps = -(-_USES * len(new) // PLAN.batch)
        for step in range(steps):
            share = min((trainer.steps + 1) / _WARM_UP_STEPS, (rounds - done - step / steps) / falling, 1)
            trainer.step(_draw(kept), share)
        with replacing(steady if done < rounds - falling else fallen) as draft, draft.open("wb") as file:
            torch.save(trainer.state() | {"round": done + 1}, file)
        print(f"round {done + 1} of {rounds}: loss {trainer.loss(held_out):.4f} on unseen sites", flush=True)


def _draw(kept: Sequence[list[Tensor]]) -> list[Tensor]:
    """A batch with as many windows from each round."""
    chosen = [torch.randint(len(one[0]), (PLAN.batch // len(kept),), device=one[0].device) for one in kept]
    return [torch.cat([one[part][rows] for one, rows in zip(kept, chosen, strict=True)]) for part in range(3)]


def pretrain(checkpoint: Path, out: Path = WEIGHTS, rounds: int = 224, falling: int = 92, sites: int = 100) -> None:
    """The rate falls to zero in the last --falling rounds. Each round simulates --sites sites."""
    torch.manual_seed(0)
    # Without dropout, the network learns the simulator's own habits, and does worse on real structures.
    network = build(specify_compact(token_shape(tuple(FEATURES), 1, 24), dropout=0.1))
    held_out = simulate_corpus(range(_HELD_OUT_SEED, _HELD_OUT_SEED + sites // 10 + 1))
    run(network, checkpoint, rounds, falling, partial(simulate_rounds, sites=sites), held_out)
    safetensors.torch.save_file({name: tensor.cpu().half() for name, tensor in network.state_dict().items()}, out)


if __name__ == "__main__":
    typer.run(pretrain)
