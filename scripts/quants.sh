#!/usr/bin/env bash
# From an F16 model to measured quants. It is the script of docs/quants.md, and of `modeltop demo pipeline`.
set -e
small="-c 128 -b 128 -t 1"
llama-imatrix -m smol-f16.gguf -f calibration.txt $small --chunks 16 -o smol.imatrix.gguf
llama-perplexity -m smol-f16.gguf -f calibration.txt $small --chunks 12 --kl-divergence-base base.kld
for type in Q8_0 Q5_K_M Q4_1 IQ4_XS; do
  llama-quantize --imatrix smol.imatrix.gguf smol-f16.gguf smol-$type.gguf $type 1 >$type.log 2>&1
done
for pair in "Q8_0 Q5_K_M" "Q4_1 IQ4_XS"; do
  for type in $pair; do
    llama-perplexity -m smol-$type.gguf $small --kl-divergence-base base.kld --kl-divergence >$type.kld.log 2>&1 &
  done
  wait
done
