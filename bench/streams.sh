#!/usr/bin/env bash
# Measures the figures of docs/streams.md, with the binaries that `make gpu-suite` leaves in prebuilt/.
set -euo pipefail
if (($# != 2)); then
  echo "usage: bench/streams.sh RESNET18.onnx RESNET50.onnx" >&2
  exit 2
fi
bench=$(dirname "$0")
prebuilt=$(realpath "${PREBUILT:-$bench/../prebuilt}")
plans=$(mktemp -d)
trap 'rm -rf "$plans"' EXIT

compile() { "$prebuilt/graphshot" compile "${@:2}" -o "$plans/$1.shot" > /dev/null; }
compile resnet18 "$1" --precision f16
compile resnet18-unfused "$1" --precision f16 --no-opt
compile resnet50 "$2" --precision f16
compile one-branch "$bench/diamond.gsir" --cut left
compile diamond "$bench/diamond.gsir"
compile diamond-in-turn "$bench/diamond.gsir" --small-arena

cd "$plans"
"$prebuilt/latency" replay one-branch.shot diamond.shot diamond-in-turn.shot
"$prebuilt/latency" replay resnet18-unfused.shot resnet18.shot
"$prebuilt/latency" start resnet50.shot
"$prebuilt/latency" overhead resnet18.shot
"$prebuilt/latency" pipeline resnet18.shot resnet50.shot
"$prebuilt/latency" frames resnet18.shot
