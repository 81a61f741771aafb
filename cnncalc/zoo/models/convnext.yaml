name: convnext_tiny
description: A ResNet redesigned after transformers
paper: A ConvNet for the 2020s
year: 2022
input: 3x224x224
args:
  classes: 1000
  width: 96
  depths: [3, 3, 9, 3]
  drop_path: 0.1  # rises from 0 to this, block by block
  total: $depths.0 + $depths.1 + $depths.2 + $depths.3

blocks:
  stage:  # `after` is the number of blocks above it
    args: {depth: required, after: required, down: true}
    layers:
      - layer_norm: {eps: 1e-6, if: $down, name: norm}
      - conv: {out: 2 * $channels, kernel: 2, stride: 2, if: $down, name: down}
      - convnext: {drop_path: $drop_path * ($after + $i) / max(1, $total - 1), repeat: $depth, name: blocks}
  classifier: [layer_norm: {eps: 1e-6}, linear: $classes]

layers:
  - conv: {out: $width, kernel: 4, stride: 4, bias: true, norm: {layer: {eps: 1e-6}}, name: stem}
  - stage: {depth: $depths.0, after: 0, down: false, name: stage1}
  - stage: {depth: $depths.1, after: $depths.0, name: stage2}
  - stage: {depth: $depths.2, after: $depths.0 + $depths.1, name: stage3}
  - stage: {depth: $depths.3, after: $total - $depths.3, name: stage4}
  - global_avg_pool: {name: pool}
  - classifier: {name: head}
