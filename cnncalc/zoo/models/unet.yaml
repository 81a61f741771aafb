# No conv is padded, so each skip is cropped and 572x572 comes out as 388x388.
name: unet
description: Encoder and decoder with cropped skips
paper: "U-Net: Convolutional Networks for Biomedical Image Segmentation"
year: 2015
input: 1x572x572
args: {classes: 2, width: 64}

blocks:
  down:
    - max_pool: {kernel: 2, name: pool}
    - conv: {out: 2 * $input.channels, kernel: 3, act: relu, repeat: 2, name: convs}
  up:
    inputs: [x, skip]
    layers:
      - conv_transpose: {out: $skip.channels, kernel: 2, stride: 2, name: up}
      - crop: {from: skip, like: up, name: crop}
      - concat: {from: [crop, up], name: concat}
      - conv: {out: $skip.channels, kernel: 3, act: relu, repeat: 2, name: convs}

layers:
  - conv: {out: $width, kernel: 3, act: relu, repeat: 2, name: stem}
  - down: {name: stage1}
  - down: {name: stage2}
  - down: {name: stage3}
  - down: {name: stage4}
  - up: {from: [prev, stage3], name: stage5}
  - up: {from: [prev, stage2], name: stage6}
  - up: {from: [prev, stage1], name: stage7}
  - up: {from: [prev, stem], name: stage8}
  - conv: {out: $classes, kernel: 1, name: head}
