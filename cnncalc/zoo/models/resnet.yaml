description: Residual network
paper: Deep Residual Learning for Image Recognition
year: 2015
input: 3x224x224
args:
  classes: 1000
  depths: [3, 4, 6, 3]
  block: bottleneck  # or any block with the arguments that the stages pass
  expansion: 4 if $block == bottleneck else 1
  width: 64  # inside the blocks of stage1, over all groups
  groups: 1
  attention: none
  output_stride: 32
  output_strides: {32: [1, 1, 1, 1], 16: [1, 1, 1, 2], 8: [1, 1, 2, 4], 4: [1, 2, 4, 8]}  # each stage's dilation
  rates: $output_strides.$output_stride

variants:
  resnet18: {block: basic, depths: [2, 2, 2, 2], description: "ResNet, 18 layers in basic blocks"}
  resnet34: {block: basic, description: "ResNet, 34 layers in basic blocks"}
  resnet50: {description: "ResNet, 50 layers in bottlenecks"}
  resnet101: {depths: [3, 4, 23, 3], description: "ResNet, 101 layers in bottlenecks"}
  resnet152: {depths: [3, 8, 36, 3], description: "ResNet, 152 layers in bottlenecks"}
  plain34: {block: plain, description: ResNet-34 without its shortcuts}
  wide_resnet50_2: {width: 128, description: ResNet-50 with bottlenecks twice as wide,
                    paper: Wide Residual Networks, year: 2016}
  resnext50_32x4d: {groups: 32, width: 32 * 4, description: ResNet-50 with 32 groups of 4 channels,
                    paper: &resnext Aggregated Residual Transformations for Deep Neural Networks, year: 2016}
  resnext101_32x8d: {groups: 32, width: 32 * 8, depths: [3, 4, 23, 3],
                     description: ResNet-101 with 32 groups of 8 channels, paper: *resnext, year: 2016}
  se_resnet50: {attention: se, description: ResNet-50 with a channel gate in each block,
                paper: Squeeze-and-Excitation Networks, year: 2017}
  cbam_resnet50: {attention: cbam, description: ResNet-50 with channel and spatial gates,
                  paper: "CBAM: Convolutional Block Attention Module", year: 2018}

blocks:
  stem:
    - conv: {out: 64, kernel: 7, stride: 2, padding: 3, norm: batch, act: relu}
    - max_pool: {kernel: 3, stride: 2, padding: 1, name: pool}
  plain:
    args: {out: required, stride: 1, width: $out, groups: 1, dilation: 1, attention: none}
    layers:
      - conv: {out: $width, kernel: 3, stride: $stride, padding: $dilation, dilation: $dilation, norm: batch, act: relu}
      - conv: {out: $out, kernel: 3, padding: $dilation, dilation: $dilation, groups: $groups, norm: batch, act: relu}
      - use: {block: $attention, if: $attention != none, name: attention}

# A stage that dilates gives up its stride, and its first block keeps the dilation of the stage before.
layers:
  - stem: {name: stem}
  - use: {name: stage1, block: $block, repeat: $depths.0, out: 64 * $expansion, width: $width, groups: $groups,
          attention: $attention}
  - use: {name: stage2, block: $block, repeat: $depths.1, out: 128 * $expansion, width: 2 * $width, groups: $groups,
          attention: $attention, dilation: $rates.1, first: {stride: 2 * $rates.0 / $rates.1, dilation: $rates.0}}
  - use: {name: stage3, block: $block, repeat: $depths.2, out: 256 * $expansion, width: 4 * $width, groups: $groups,
          attention: $attention, dilation: $rates.2, first: {stride: 2 * $rates.1 / $rates.2, dilation: $rates.1}}
  - use: {name: stage4, block: $block, repeat: $depths.3, out: 512 * $expansion, width: 8 * $width, groups: $groups,
          attention: $attention, dilation: $rates.3, first: {stride: 2 * $rates.2 / $rates.3, dilation: $rates.2}}
  - global_avg_pool: {name: pool}
  - linear: {out: $classes, name: head}
