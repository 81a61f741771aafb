name: mobilenet_v1
description: Depthwise separable convs
paper: "MobileNets: Efficient Convolutional Neural Networks for Mobile Vision Applications"
year: 2017
input: 3x224x224
args:
  classes: 1000
  width: 1  # multiplies every layer's channels
  output_stride: 32
  output_strides: {32: [1, 1, 1, 1], 16: [1, 1, 1, 2], 8: [1, 1, 2, 4]}  # each stage's dilation
  rates: $output_strides.$output_stride

blocks:
  stem:
    - conv: {out: divisible(32 * $width), kernel: 3, stride: 2, padding: 1, norm: batch, act: relu}
    - depthwise_separable: {out: divisible(64 * $width), name: block}

# A stage that dilates gives up its stride, and its first block keeps the dilation of the stage before.
layers:
  - stem: {name: stem}
  - depthwise_separable: {name: stage1, out: divisible(128 * $width), repeat: 2, first: {stride: 2}}
  - depthwise_separable: {name: stage2, out: divisible(256 * $width), repeat: 2, first: {stride: 2}}
  - depthwise_separable: {name: stage3, out: divisible(512 * $width), repeat: 6,
                          dilation: $rates.2, first: {stride: 2 * $rates.1 / $rates.2, dilation: $rates.1}}
  - depthwise_separable: {name: stage4, out: divisible(1024 * $width), repeat: 2,
                          dilation: $rates.3, first: {stride: 2 * $rates.2 / $rates.3, dilation: $rates.2}}
  - global_avg_pool: {name: pool}
  - linear: {out: $classes, name: head}
