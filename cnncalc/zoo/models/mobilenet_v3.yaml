description: Searched inverted residuals, with SE and hardswish
paper: Searching for MobileNetV3
year: 2019
input: 3x224x224
args:
  classes: 1000
  width: 1  # multiplies every layer's channels
  stages: [large1, large2, large3, large4]
  hidden: 1280
  dropout: 0.2
  norm: {batch: {eps: 1e-3, momentum: 0.01}}
  output_stride: 32
  output_strides: {32: [1, 1, 1, 1], 16: [1, 1, 1, 2], 8: [1, 1, 2, 4]}  # each stage's dilation
  rates: $output_strides.$output_stride

variants:
  mobilenet_v3_small: {stages: [small1, small2, small3, small4], hidden: 1024,
                       description: "Searched, with SE and hardswish; 11 blocks"}
  mobilenet_v3_large: {description: "Searched, with SE and hardswish; 15 blocks"}

# A stage that dilates gives up its stride, and its first block keeps the dilation of the stage before.
blocks:
  bneck:
    args: {out: required, expand: required, kernel: 3, stride: 1, dilation: 1, se: false, act: hardswish}
    layers:
      - inverted_residual: {out: divisible($out * $width), width: divisible($expand * $width), kernel: $kernel,
                            stride: $stride, dilation: $dilation, se: $se, norm: $norm, act: $act, name: block}
  large1:
    - bneck: {out: 16, expand: 16, act: relu}
    - bneck: {out: 24, expand: 64, act: relu, stride: 2}
    - bneck: {out: 24, expand: 72, act: relu}
  large2:
    - bneck: {out: 40, expand: 72, kernel: 5, se: true, act: relu, stride: 2}
    - bneck: {out: 40, expand: 120, kernel: 5, se: true, act: relu, repeat: 2}
  large3:
    - bneck: {out: 80, expand: 240, dilation: $rates.1, stride: 2 * $rates.1 / $rates.2}
    - bneck: {out: 80, expand: 200, dilation: $rates.2}
    - bneck: {out: 80, expand: 184, dilation: $rates.2, repeat: 2}
    - bneck: {out: 112, expand: 480, se: true, dilation: $rates.2}
    - bneck: {out: 112, expand: 672, se: true, dilation: $rates.2}
  large4:
    - bneck: {out: 160, expand: 672, kernel: 5, se: true, dilation: $rates.2, stride: 2 * $rates.2 / $rates.3}
    - bneck: {out: 160, expand: 960, kernel: 5, se: true, dilation: $rates.3, repeat: 2}
    - conv: {out: 6 * $channels, kernel: 1, norm: $norm, act: hardswish}
  small1:
    - bneck: {out: 16, expand: 16, se: true, act: relu, stride: 2}
  small2:
    - bneck: {out: 24, expand: 72, act: relu, stride: 2}
    - bneck: {out: 24, expand: 88, act: relu}
  small3:
    - bneck: {out: 40, expand: 96, kernel: 5, se: true, dilation: $rates.1, stride: 2 * $rates.1 / $rates.2}
    - bneck: {out: 40, expand: 240, kernel: 5, se: true, dilation: $rates.2, repeat: 2}
    - bneck: {out: 48, expand: 120, kernel: 5, se: true, dilation: $rates.2}
    - bneck: {out: 48, expand: 144, kernel: 5, se: true, dilation: $rates.2}
  small4:
    - bneck: {out: 96, expand: 288, kernel: 5, se: true, dilation: $rates.2, stride: 2 * $rates.2 / $rates.3}
    - bneck: {out: 96, expand: 576, kernel: 5, se: true, dilation: $rates.3, repeat: 2}
    - conv: {out: 6 * $channels, kernel: 1, norm: $norm, act: hardswish}
  classifier: [linear: {out: divisible($hidden * $width), act: hardswish}, dropout: $dropout, linear: $classes]

layers:
  - conv: {out: divisible(16 * $width), kernel: 3, stride: 2, padding: 1, norm: $norm, act: hardswish, name: stem}
  - use: {block: $stages.0, name: stage1}
  - use: {block: $stages.1, name: stage2}
  - use: {block: $stages.2, name: stage3}
  - use: {block: $stages.3, name: stage4}
  - global_avg_pool: {name: pool}
  - classifier: {name: head}
