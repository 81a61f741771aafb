description: MBConv blocks, scaled in width, depth and size
paper: "EfficientNet: Rethinking Model Scaling for Convolutional Neural Networks"
year: 2019
input: 3x224x224
args:
  classes: 1000
  width: 1
  depth: 1
  dropout: 0.2
  drop_path: 0.2  # rises from 0 towards this, block by block
  norm: batch
  n: [0, ceil($depth), ceil(2 * $depth), ceil(3 * $depth), ceil(4 * $depth)]  # $n.3 is 3 blocks of B0, scaled
  total: 2 * ($n.1 + $n.2 + $n.3) + $n.4

variants:
  efficientnet_b0: {description: MBConv baseline for compound scaling}
  efficientnet_b1: {width: 1.0, depth: 1.1, input: 240, dropout: 0.2, description: "B0, 1.1x as deep, at 240"}
  efficientnet_b2: {width: 1.1, depth: 1.2, input: 288, dropout: 0.3, description: "B0, 1.1x wide, 1.2x deep, at 288"}
  efficientnet_b3: {width: 1.2, depth: 1.4, input: 300, dropout: 0.3, description: "B0, 1.2x wide, 1.4x deep, at 300"}
  efficientnet_b4: {width: 1.4, depth: 1.8, input: 380, dropout: 0.4, description: "B0, 1.4x wide, 1.8x deep, at 380"}
  efficientnet_b5: {width: 1.6, depth: 2.2, input: 456, dropout: 0.4, description: "B0, 1.6x wide, 2.2x deep, at 456",
                    norm: &slow_norm {batch: {eps: 1e-3, momentum: 0.01}}}
  efficientnet_b6: {width: 1.8, depth: 2.6, input: 528, dropout: 0.5, description: "B0, 1.8x wide, 2.6x deep, at 528",
                    norm: *slow_norm}
  efficientnet_b7: {width: 2.0, depth: 3.1, input: 600, dropout: 0.5, description: "B0, 2.0x wide, 3.1x deep, at 600",
                    norm: *slow_norm}

blocks:
  row:  # of the paper's table; `after` is the number of blocks above it
    args: {out: required, count: required, after: required, kernel: 3, stride: 1, expansion: 6}
    layers:
      - inverted_residual: {out: divisible($out * $width), kernel: $kernel, expansion: $expansion, norm: $norm,
                            act: silu, se: true, se_width: max(1, $channels // 4), se_act: silu, se_gate: sigmoid,
                            drop_path: $drop_path * ($after + $i) / $total,
                            repeat: $count, first: {stride: $stride}, name: blocks}
  stem:
    - conv: {out: divisible(32 * $width), kernel: 3, stride: 2, padding: 1, norm: $norm, act: silu}
    - row: {out: 16, count: $n.1, after: 0, expansion: 1}
  stage3:
    - row: {out: 80, count: $n.3, after: $n.1 + 2 * $n.2, stride: 2}
    - row: {out: 112, count: $n.3, after: $n.1 + 2 * $n.2 + $n.3, kernel: 5}
  stage4:
    - row: {out: 192, count: $n.4, after: $total - $n.1 - $n.4, kernel: 5, stride: 2}
    - row: {out: 320, count: $n.1, after: $total - $n.1}
    - conv: {out: 4 * $channels, kernel: 1, norm: $norm, act: silu}
  classifier: [dropout: $dropout, linear: $classes]

layers:
  - stem: {name: stem}
  - row: {out: 24, count: $n.2, after: $n.1, stride: 2, name: stage1}
  - row: {out: 40, count: $n.2, after: $n.1 + $n.2, kernel: 5, stride: 2, name: stage2}
  - stage3: {name: stage3}
  - stage4: {name: stage4}
  - global_avg_pool: {name: pool}
  - classifier: {name: head}
