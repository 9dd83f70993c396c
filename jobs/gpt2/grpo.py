"""A GRPO-style update of GPT-2 with an entropy bonus, on the ranks of torchrun.

Each rank holds the transformer, a shard of the output layer, and its own share of the rollouts.
The reward is the number of different tokens in a completion.
"""

import argparse
import sys
from collections.abc import Callable, Iterator

import common
import shardloss.torch
import torch
import torch.distributed as dist
from torch import Tensor

PROMPTS, ROLLOUTS = 2, 3
TEMPERATURE, CLIP, BONUS = 0.8, 0.2, 0.05

# From hidden states, output weights and tokens, to log-probabilities and entropies.
Policy = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def sharded_policy(hidden: Tensor, weight: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    found = shardloss.torch.linear_statistics(
        hidden,
        weight,
        tokens,
        ["log_probs", "entropy"],
        temperature=TEMPERATURE,
        group=dist.group.WORLD,
        gather_rows=True,
    )
    return found.log_probs, found.entropy


def plain_policy(hidden: Tensor, weight: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    policy = torch.distributions.Categorical(logits=hidden @ weight.T / TEMPERATURE)
    return policy.log_prob(tokens), policy.entropy()


def roll_out(arguments: argparse.Namespace) -> tuple[Tensor, Tensor]:
    """Prompts with their completions, and each one's advantage within its prompt's group."""
    torch.manual_seed(0)
    prompts = common.load_sequences(arguments, PROMPTS)
    tokens = common.load_model(arguments).generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        do_sample=True,
        temperature=TEMPERATURE,
        num_return_sequences=ROLLOUTS,
        min_new_tokens=arguments.length,
        max_new_tokens=arguments.length,
    )
    rewards = torch.tensor([float(len(row[arguments.length :].unique())) for row in tokens])
    spread, mean = torch.std_mean(rewards.view(PROMPTS, ROLLOUTS), 1, keepdim=True)
    return tokens, ((rewards.view(PROMPTS, ROLLOUTS) - mean) / (spread + 1e-4)).view(-1, 1)


def train(
    arguments: argparse.Namespace,
    rollouts: tuple[Tensor, Tensor],
    policy: Policy,
    rank: int,
    ranks: int,
) -> Iterator[float]:
    model, length = common.load_model(arguments), arguments.length
    shard = shardloss.even_shard(model.config.vocab_size, rank, ranks)
    weight = torch.nn.Parameter(model.lm_head.weight.detach()[shard].clone())
    body = list(model.transformer.parameters())
    optimizer = torch.optim.AdamW([*body, weight], arguments.lr, fused=True)
    tokens, advantages = (part[rank::ranks] for part in rollouts)

    def evaluate() -> tuple[Tensor, Tensor]:
        hidden = model.transformer(tokens[:, :-1], use_cache=False).last_hidden_state
        return policy(hidden[:, length - 1 :], weight, tokens[:, length:])

    with torch.no_grad():
        before = evaluate()[0]
    for _ in range(arguments.steps):
        log_probs, entropy = evaluate()
        ratio = (log_probs - before).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
        loss = -(gain + BONUS * entropy).sum() / (PROMPTS * ROLLOUTS * length)
        loss.backward()
        # The output layer's gradient has every rank's rows already.
        for part in [loss.detach(), *(parameter.grad for parameter in body)] if ranks > 1 else ():
            dist.all_reduce(part)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def main() -> int:
    parser = common.parser_of(__doc__, steps=4, rate=1e-5)
    common.add_arguments(parser, length=16)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    rollouts = roll_out(arguments)
    return common.compare(
        train(arguments, rollouts, sharded_policy, dist.get_rank(), dist.get_world_size()),
        train(arguments, rollouts, plain_policy, 0, 1),
    )


if __name__ == "__main__":
    sys.exit(main())
