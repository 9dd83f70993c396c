#!/usr/bin/env bash
# The fused layer with CLBlast's products, and with oneDNN's where the processor has no bf16.
set -eu
launch=${srcdir:?}/tests/launch
RANKS=2 SHARDLOSS_KERNEL_SHAPE=gpu "$launch" tests/training/linear
RANKS=1 ONEDNN_MAX_CPU_ISA=AVX2 "$launch" tests/training/linear random_layers
