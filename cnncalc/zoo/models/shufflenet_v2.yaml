name: shufflenet_v2_x1_0
description: Filters half the channels, then shuffles
paper: "ShuffleNet V2: Practical Guidelines for Efficient CNN Architecture Design"
year: 2018
input: 3x224x224
args: {classes: 1000, widths: [116, 232, 464, 1024]}

blocks:
  unit:  # with a stride, both sides read every channel; without, each takes half
    args: {out: required, stride: 1}
    layers:
      - concat:
          name: concat
          branches:
            - - slice: {stop: $out // 2, if: $stride == 1, name: left}
              - depthwise_conv: {kernel: 3, stride: $stride, padding: 1, norm: batch, if: $stride > 1, name: down}
              - conv: {out: $out // 2, kernel: 1, norm: batch, act: relu, if: $stride > 1, name: shortcut}
            - - slice: {start: $out // 2, if: $stride == 1, name: right}
              - conv: {out: $out // 2, kernel: 1, norm: batch, act: relu}
              - depthwise_conv: {kernel: 3, stride: $stride, padding: 1, norm: batch, name: depthwise}
              - conv: {out: $out // 2, kernel: 1, norm: batch, act: relu}
      - channel_shuffle: {groups: 2, name: shuffle}
  stage4:
    - unit: {out: $widths.2, repeat: 4, first: {stride: 2}, name: units}
    - conv: {out: $widths.3, kernel: 1, norm: batch, act: relu}

layers:
  - conv: {out: 24, kernel: 3, stride: 2, padding: 1, norm: batch, act: relu, name: stem}
  - max_pool: {kernel: 3, stride: 2, padding: 1, name: stage1}
  - unit: {out: $widths.0, repeat: 4, first: {stride: 2}, name: stage2}
  - unit: {out: $widths.1, repeat: 8, first: {stride: 2}, name: stage3}
  - stage4: {name: stage4}
  - global_avg_pool: {name: pool}
  - linear: {out: $classes, name: head}
