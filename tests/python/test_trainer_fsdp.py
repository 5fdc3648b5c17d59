"""Our Trainer under Accelerate's FSDP2, against the stock one there."""

import contextlib
import os
from unittest import mock

import accelerate
import pytest
import torch
from frameworks import forget_accelerate_state, new_model
from ranks import on_ranks
from test_trainer import Stock, logged, new_trainer
from torch.distributed.tensor import DTensor
from training import assert_identical, params_of

from evenstep.transformers import Trainer


@contextlib.contextmanager
def launched(world):
    """As `accelerate launch` would have. It allows FSDP only on GPUs, though all else works."""
    start = accelerate.state.PartialState.__init__

    def start_as_on_gpus(self, *args, **kwargs):
        start(self, *args, **kwargs)
        self.distributed_type = accelerate.DistributedType.MULTI_GPU

    place = {"RANK": world.rank, "LOCAL_RANK": world.rank, "WORLD_SIZE": world.size}
    place |= {"LOCAL_WORLD_SIZE": world.size, "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": 1}
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, {k: str(v) for k, v in place.items()}))
        if world.device == "cpu":
            stack.enter_context(
                mock.patch.object(accelerate.state.PartialState, "__init__", start_as_on_gpus)
            )
        stack.callback(forget_accelerate_state)
        yield


def run(world, kind, folder, checkpoint=None, saved_as="SHARDED_STATE_DICT", **arguments):
    config = {"version": 2, "state_dict_type": saved_as}
    arguments |= {"output_dir": str(folder), "gradient_accumulation_steps": 2}
    arguments |= {} if checkpoint else {"save_strategy": "steps", "save_steps": 3}
    with launched(world):
        trainer = new_trainer(
            kind, world.device, model=new_model(), fsdp=True, fsdp_config=config, **arguments
        )
        if world.device == "cpu":  # there it fails with any optimizer, and a resume doesn't need it
            trainer.save_model = lambda *_, **__: None
        trainer.train(checkpoint and str(checkpoint / "checkpoint-3"))
    assert all(isinstance(param, DTensor) for param in params_of(trainer.optimizer))
    return trainer


def weights(trainer):
    return [param.full_tensor() for param in params_of(trainer.optimizer)]


@on_ranks(2)
def test_it_follows_the_stock_trainer_and_takes_over_its_run(world, tmp_path):
    stock, ours = run(world, Stock, tmp_path / "stock"), run(world, Trainer, tmp_path / "ours")
    assert ours.optimizer.max_grad_norm == ours.args.max_grad_norm
    assert logged(ours, "grad_norm") == pytest.approx(logged(stock, "grad_norm"), rel=1e-4)
    torch.testing.assert_close(weights(ours), weights(stock), rtol=0, atol=1e-5)
    for text, atol in [(None, 1e-5), ("moments=int8", 1e-3)]:
        resumed = run(world, Trainer, tmp_path / "later", tmp_path / "stock", optim_args=text)
        torch.testing.assert_close(weights(resumed), weights(stock), rtol=0, atol=atol)


def assert_resumes_exactly(world, folder, **arguments):
    whole = run(world, Trainer, folder, **arguments)
    assert_identical(weights(run(world, Trainer, folder, folder, **arguments)), weights(whole))


@on_ranks(2)
@pytest.mark.parametrize("text", ["moments=int8", "rule=muon", "moments=int8,offload=all"])
def test_a_resume_from_shards_is_exact(world, text, tmp_path):
    assert_resumes_exactly(world, tmp_path, optim_args=text)


@on_ranks(1)  # on more, Accelerate 1.16 hangs in loading the model, with any optimizer
@pytest.mark.parametrize("text", ["moments=int8", "moments=int8,offload=all", "skip_spikes=6"])
def test_a_resume_from_one_file_is_exact(world, text, tmp_path):
    assert_resumes_exactly(world, tmp_path, optim_args=text, saved_as="FULL_STATE_DICT")


@on_ranks(1, 2)
@pytest.mark.parametrize("text", ["offload=all", "step_in_backward=True"])
def test_the_modes_take_the_sharded_gradients(world, text, tmp_path):
    ours, plain = (
        run(world, Trainer, tmp_path, optim_args=each, max_grad_norm=0) for each in (text, None)
    )
    assert_identical(weights(ours), weights(plain))
    ids = torch.zeros(1, 4, dtype=torch.long, device=world.device)
    ours.model(ids, labels=ids).loss.backward()
    assert all(param.grad is None for param in params_of(ours.optimizer))


@on_ranks(2)
def test_the_logs_tell_of_whole_tensors(world, tmp_path):
    trainer = run(world, Trainer, tmp_path, optim_args="log=all")
    norms = [logged(trainer, f"grad_norm/{name}") for name, _ in new_model().named_parameters()]
    totals = torch.tensor(norms).norm(dim=0).tolist()
    assert totals == pytest.approx(logged(trainer, "grad_norm"), rel=1e-3)
