"""shardloss.transformers.patch, on small models with random weights, against their own loss."""

import copy

import pytest
import shardloss
import shardloss.transformers
import torch
import torch_reference as ref

transformers = pytest.importorskip("transformers")

TOKENS = ref.labels(131, 2, 7, ignore=False)
LABELS = torch.where(TOKENS % 5 == 0, -100, TOKENS)
SMALL = {
    "vocab_size": 131,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.5,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


def model_of(kind, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    if getattr(model.get_output_embeddings(), "bias", None) is not None:
        torch.nn.init.normal_(model.get_output_embeddings().bias)
    return model


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {}),  # tied weights
        ("phi", {}),  # a bias
        ("gemma2", {"head_dim": 8, "final_logit_softcapping": 3.0}),
        ("granite", {"logits_scaling": 8.0}),
        ("mixtral", {"output_router_logits": True, "router_aux_loss_coef": 0.5}),
    ],
)
def test_loss_and_gradients_are_the_models_own(kind, settings):
    own = model_of(kind, **settings)
    patched = shardloss.transformers.patch(copy.deepcopy(own))
    for extra in {}, {"num_items_in_batch": torch.tensor(40)}, {"shift_labels": TOKENS.flip(1)}:
        found, expected = (model(TOKENS, labels=LABELS, **extra) for model in (patched, own))
        assert found.logits is None
        torch.testing.assert_close(found.loss, expected.loss)
        gradients = torch.autograd.grad(found.loss, [*patched.parameters()])
        wanted = torch.autograd.grad(expected.loss, [*own.parameters()])
        torch.testing.assert_close(gradients, wanted, rtol=1e-3, atol=1e-5)


def test_without_labels_it_is_unchanged():
    own = model_of("llama")
    patched = copy.deepcopy(shardloss.transformers.patch(copy.deepcopy(own).train()))
    assert patched.training
    with pytest.raises(shardloss.InvalidArgumentError, match="outside the vocabulary"):
        patched(TOKENS, labels=TOKENS + 131)
    assert torch.equal(patched.eval()(TOKENS).logits, own(TOKENS).logits)
    generated = [model.generate(TOKENS, max_new_tokens=3) for model in (patched, own)]
    assert torch.equal(*generated)
    loss, logits, *_ = patched(TOKENS, labels=LABELS, return_dict=False)
    assert logits is None
    torch.testing.assert_close(loss, own(TOKENS, labels=LABELS).loss)


def with_other_head(model):
    model.lm_head = torch.nn.Sequential(model.lm_head)


def with_clamped_logits(model):
    model.lm_head.register_forward_hook(lambda _, __, logits: logits.clamp(min=-5))


def with_another_loss(model):
    own = model.loss_function
    model.loss_function = lambda **arguments: 1.01 * own(**arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_other_head, "plain Linear"),
        (with_clamped_logits, "does more"),
        (with_another_loss, "its own loss"),
    ],
)
def test_a_model_that_it_cannot_serve_is_left_as_it_was(change, message):
    model = model_of("llama")
    change(model)
    before = model(TOKENS, labels=LABELS)
    with pytest.raises(shardloss.InvalidArgumentError, match=message):
        shardloss.transformers.patch(model)
    after = model(TOKENS, labels=LABELS)
    assert torch.equal(after.logits, before.logits)
    assert after.loss == before.loss
