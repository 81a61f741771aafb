description: Wide pre-activation ResNet for CIFAR
paper: Wide Residual Networks
year: 2016
input: 3x32x32
args:
  classes: 10
  depth: 28
  widen: 10
  dropout: 0
  count: ($depth - 4) / 6  # blocks in a stage
  output_stride: 4
  output_strides: {4: [1, 1, 1], 2: [1, 1, 2], 1: [1, 2, 4]}  # each stage's dilation
  rates: $output_strides.$output_stride

variants:
  wrn_16_8: {depth: 16, widen: 8, description: "CIFAR ResNet, 16 layers and 8 times as wide"}
  wrn_28_10: {depth: 28, widen: 10, description: "CIFAR ResNet, 28 layers and 10 times as wide"}

blocks:
  pool: [batch_norm, relu, global_avg_pool]  # the last block's sum has not been activated yet

layers:
  - conv: {out: 16, kernel: 3, padding: 1, bias: false, name: stem}
  - preact_basic: {name: stage1, out: 16 * $widen, repeat: $count, dropout: $dropout}
  - preact_basic: {name: stage2, out: 32 * $widen, repeat: $count, dropout: $dropout,
                   dilation: $rates.1, first: {stride: 2 * $rates.0 / $rates.1, dilation: $rates.0}}
  - preact_basic: {name: stage3, out: 64 * $widen, repeat: $count, dropout: $dropout,
                   dilation: $rates.2, first: {stride: 2 * $rates.1 / $rates.2, dilation: $rates.1}}
  - pool: {name: pool}
  - linear: {out: $classes, name: head}
