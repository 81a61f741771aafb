description: Stacks of 3x3 convs
paper: Very Deep Convolutional Networks for Large-Scale Image Recognition
year: 2014
input: 3x224x224
args: {classes: 1000, depths: [2, 2, 3, 3, 3], norm: none, dropout: 0.5}

variants:
  vgg11: {depths: [1, 1, 2, 2, 2], description: 8 plain 3x3 convs and 3 linear layers}
  vgg13: {depths: [2, 2, 2, 2, 2], description: 10 plain 3x3 convs and 3 linear layers}
  vgg16: {depths: [2, 2, 3, 3, 3], description: 13 plain 3x3 convs and 3 linear layers}
  vgg19: {depths: [2, 2, 4, 4, 4], description: 16 plain 3x3 convs and 3 linear layers}
  vgg11_bn: {depths: [1, 1, 2, 2, 2], norm: batch, description: VGG-11 with batch norm}
  vgg13_bn: {depths: [2, 2, 2, 2, 2], norm: batch, description: VGG-13 with batch norm}
  vgg16_bn: {depths: [2, 2, 3, 3, 3], norm: batch, description: VGG-16 with batch norm}
  vgg19_bn: {depths: [2, 2, 4, 4, 4], norm: batch, description: VGG-19 with batch norm}

blocks:
  stack:
    args: {out: required, depth: required}
    layers:
      # torchvision keeps the bias even before a norm.
      - conv: {out: $out, kernel: 3, padding: 1, bias: true, norm: $norm, act: relu, repeat: $depth, name: convs}
      - max_pool: {kernel: 2, name: pool}
  classifier:
    - flatten
    - linear: {out: 4096, act: relu}
    - dropout: $dropout
    - linear: {out: 4096, act: relu}
    - dropout: $dropout
    - linear: $classes

layers:
  - stack: {out: 64, depth: $depths.0, name: stem}
  - stack: {out: 128, depth: $depths.1, name: stage1}
  - stack: {out: 256, depth: $depths.2, name: stage2}
  - stack: {out: 512, depth: $depths.3, name: stage3}
  - stack: {out: 512, depth: $depths.4, name: stage4}
  - adaptive_avg_pool: {size: 7, name: pool}
  - classifier: {name: head}
