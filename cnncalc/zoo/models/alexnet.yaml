# torchvision's form: one tower, narrower than the paper's two, and no local response norm.
name: alexnet
description: Five convs and three linear layers
paper: ImageNet Classification with Deep Convolutional Neural Networks
year: 2012
input: 3x224x224
args: {classes: 1000, dropout: 0.5}

blocks:
  pooled:
    args: {out: required, kernel: required, stride: 1, padding: required}
    layers:
      - conv: {out: $out, kernel: $kernel, stride: $stride, padding: $padding, act: relu}
      - max_pool: {kernel: 3, stride: 2, name: pool}
  classifier:
    - flatten
    - dropout: $dropout
    - linear: {out: 4096, act: relu}
    - dropout: $dropout
    - linear: {out: 4096, act: relu}
    - linear: $classes

layers:
  - pooled: {out: 64, kernel: 11, stride: 4, padding: 2, name: stem}
  - pooled: {out: 192, kernel: 5, padding: 2, name: stage1}
  - conv: {out: 384, kernel: 3, padding: 1, act: relu, name: stage2}
  - conv: {out: 256, kernel: 3, padding: 1, act: relu, name: stage3}
  - pooled: {out: 256, kernel: 3, padding: 1, name: stage4}
  - adaptive_avg_pool: {size: 6, name: pool}
  - classifier: {name: head}
