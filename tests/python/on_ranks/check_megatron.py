"""Under torchrun with two ranks: Megatron's function, and its own call sites after the swap."""

import pytest
import shardloss
import shardloss.torch as sl
import torch.nn.functional as F
import torch_reference as ref

parallel_state = pytest.importorskip("megatron.core.parallel_state")


def test_against_megatron(world, rank):
    from megatron.core.tensor_parallel import vocab_parallel_cross_entropy as megatron

    def compare(x, smoothing):
        found = ref.with_gradient(lambda x: sl.vocab_parallel_cross_entropy(x, y, smoothing), x)
        expected = ref.with_gradient(lambda x: megatron(x, y, smoothing), x)
        for pair in zip(found, expected, strict=True):
            assert pair[0].dtype == pair[1].dtype
            ref.assert_close(*pair)
        return expected

    x, y = ref.logits(5, 3, 130), ref.labels(130, 5, 3, ignore=False)
    shard = shardloss.even_shard(130, rank, 2)
    parallel_state.initialize_model_parallel(2)
    compare(x[..., shard], 0.0)
    compare(x[..., shard].bfloat16(), 0.0)
    parallel_state.destroy_model_parallel()

    # Megatron smooths within each shard, so only its result on one rank is the definition.
    parallel_state.initialize_model_parallel(1)
    loss, gradient = compare(x, 0.1)
    found = ref.with_gradient(
        lambda x: sl.vocab_parallel_cross_entropy(x, y, 0.1, world), x[..., shard]
    )
    ref.assert_close(found[0], loss)
    ref.assert_close(found[1], gradient[..., shard])
    parallel_state.destroy_model_parallel()


@pytest.mark.parametrize("fusion", [False, True])
def test_the_documented_swap(world, rank, fusion, monkeypatch):
    from megatron.core import tensor_parallel
    from megatron.core.models.common.language_module import language_module
    from megatron.core.transformer import TransformerConfig

    parallel_state.initialize_model_parallel(2)
    config = TransformerConfig(
        num_layers=1,
        hidden_size=8,
        num_attention_heads=2,
        tensor_model_parallel_size=2,
        cross_entropy_loss_fusion=fusion,
    )
    model = language_module.LanguageModule(config)
    if hasattr(model, "vocab_parallel_cross_entropy"):
        model.vocab_parallel_cross_entropy = sl.fused_vocab_parallel_cross_entropy
    else:
        for module, name in (tensor_parallel, ""), (language_module, "fused_"):
            name += "vocab_parallel_cross_entropy"
            monkeypatch.setattr(module, name, getattr(sl, name))

    # Megatron's own functions would not give 0 for a label of -1.
    x, y = ref.logits(5, 3, 130), ref.labels(130, 3, 5)
    ref.assert_same(
        lambda x: model.compute_language_model_loss(y.clamp(min=-1), x),
        lambda x: F.cross_entropy(x.permute(1, 2, 0), y, reduction="none"),
        x,
        shardloss.even_shard(130, rank, 2),
    )
    parallel_state.destroy_model_parallel()
