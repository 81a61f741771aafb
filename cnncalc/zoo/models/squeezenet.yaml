name: squeezenet1_1
description: Fire modules, and no linear layer
paper: "SqueezeNet: AlexNet-level accuracy with 50x fewer parameters and <0.5MB model size"
year: 2016
input: 3x224x224
args: {classes: 1000, dropout: 0.5}

blocks:
  fire:
    args: {out: required}
    layers:
      - conv: {out: $out // 8, kernel: 1, act: relu, name: squeeze}
      - conv: {out: $out // 2, kernel: 1, act: relu, name: expand1}
      - conv: {out: $out // 2, kernel: 3, padding: 1, act: relu, from: squeeze, name: expand3}
      - concat: {from: [expand1, expand3], name: concat}
  stage:
    args: {out: required, pool: true}
    layers:
      - max_pool: {kernel: 3, stride: 2, ceil_mode: true, if: $pool, name: pool}
      - fire: {out: $out, repeat: 2, name: fire}
  classifier: [dropout: $dropout, conv: {out: $classes, kernel: 1, act: relu}]

layers:
  - conv: {out: 64, kernel: 3, stride: 2, act: relu, name: stem}
  - stage: {out: 128, name: stage1}
  - stage: {out: 256, name: stage2}
  - stage: {out: 384, name: stage3}
  - stage: {out: 512, pool: false, name: stage4}
  - classifier: {name: head}  # scores each position, so pooling comes after it
  - global_avg_pool: {name: pool}
