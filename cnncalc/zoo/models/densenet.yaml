description: Each layer reads all before it in its block
paper: Densely Connected Convolutional Networks
year: 2016
input: 3x224x224
args: {classes: 1000, depths: [6, 12, 24, 16], growth: 32}

variants:
  densenet121: {depths: [6, 12, 24, 16], description: "Densely connected, 121 layers"}
  densenet169: {depths: [6, 12, 32, 32], description: "Densely connected, 169 layers"}
  densenet201: {depths: [6, 12, 48, 32], description: "Densely connected, 201 layers"}

blocks:
  stem:
    - conv: {out: 2 * $growth, kernel: 7, stride: 2, padding: 3, norm: batch, act: relu}
    - max_pool: {kernel: 3, stride: 2, padding: 1, name: pool}
  stage:
    args: {index: required}
    layers:
      - transition: {if: $index > 0, name: transition}
      - dense_layer: {growth: $growth, repeat: $depths.$index, name: layers}
      - batch_norm: {if: $index == 3, name: norm}
      - relu: {if: $index == 3, name: act}

layers:
  - stem: {name: stem}
  - stage: {index: 0, name: stage1}
  - stage: {index: 1, name: stage2}
  - stage: {index: 2, name: stage3}
  - stage: {index: 3, name: stage4}
  - global_avg_pool: {name: pool}
  - linear: {out: $classes, name: head}
