input: 3x224x224
args: {classes: 1000, depths: [3, 4, 6, 3], block: bottleneck}
variants:
  resnet50: {}
layers:
  - conv: {out: 64, kernel: 7, stride: 2, padding: 3, norm: batch, act: relu, name: stem}
  - max_pool: {kernel: 3, stride: 2, padding: 1}
  - use: {block: $block, out: 256, repeat: $depths.0, name: stage1}
  - use: {block: $block, out: 512, repeat: $depths.1, first: {stride: 2}, name: stage2}
  - use: {block: $block, out: 1024, repeat: $depths.2, first: {stride: 2}, name: stage3}
  - use: {block: $block, out: 2048, repeat: $depths.3, first: {stride: 2}, name: stage4}
  - global_avg_pool: {name: pool}
  - linear: {out: $classes, name: head}
