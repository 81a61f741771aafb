description: Inception blocks, 22 layers deep
paper: Going Deeper with Convolutions
year: 2014
input: 3x224x224
args:
  classes: 1000
  aux: false  # the two auxiliary heads, as further outputs
  original: false  # torchvision's differs from the paper's wherever this is used
  kernel: 5 if $original else 3
  norm: {batch: {eps: 1e-3}}
  dropout: 0.4 if $original else 0.2

variants:
  googlenet: {description: "torchvision's Inception v1: batch norm, no 5x5"}
  inception_v1: {original: true, norm: none, description: "The paper's GoogLeNet, with 5x5 branches"}

blocks:
  stem:
    - conv: {out: 64, kernel: 7, stride: 2, padding: 3, norm: $norm, act: relu}
    - max_pool: {kernel: 3, stride: 2, ceil_mode: true, name: pool}
    - local_response_norm: {if: $original, name: norm}
  stage1:
    - conv: {out: 64, kernel: 1, norm: $norm, act: relu}
    - conv: {out: 192, kernel: 3, padding: 1, norm: $norm, act: relu}
    - local_response_norm: {if: $original, name: norm}
  stage2:  # 3a and 3b
    - max_pool: {kernel: 3, stride: 2, ceil_mode: true, name: pool}
    - inception: {out: 256, out1: 64, reduce3: 96, out3: 128, reduce5: 16, out5: 32, kernel: $kernel, norm: $norm}
    - inception: {out: 480, out1: 128, reduce3: 128, out3: 192, reduce5: 32, out5: 96, kernel: $kernel, norm: $norm}
  stage3:  # 4a to 4e
    - max_pool: {kernel: 3, stride: 2, ceil_mode: true, name: pool}
    - inception: {out: 512, out1: 192, reduce3: 96, out3: 208, reduce5: 16, out5: 48, kernel: $kernel, norm: $norm}
    - inception: {out: 512, out1: 160, reduce3: 112, out3: 224, reduce5: 24, out5: 64, kernel: $kernel, norm: $norm}
    - inception: {out: 512, out1: 128, reduce3: 128, out3: 256, reduce5: 24, out5: 64, kernel: $kernel, norm: $norm}
    - inception: {out: 528, out1: 112, reduce3: 144, out3: 288, reduce5: 32, out5: 64, kernel: $kernel, norm: $norm}
    - inception: {out: 832, out1: 256, reduce3: 160, out3: 320, reduce5: 32, out5: 128, kernel: $kernel, norm: $norm}
  stage4:  # 5a and 5b
    - max_pool: {kernel: 3 if $original else 2, stride: 2, ceil_mode: true, name: pool}
    - inception: {out: 832, out1: 256, reduce3: 160, out3: 320, reduce5: 32, out5: 128, kernel: $kernel, norm: $norm}
    - inception: {out: 1024, out1: 384, reduce3: 192, out3: 384, reduce5: 48, out5: 128, kernel: $kernel, norm: $norm}
  classifier: [dropout: $dropout, linear: $classes]
  auxiliary:
    - avg_pool: {kernel: 5, stride: 3, if: $original}
    - adaptive_avg_pool: {size: 4, if: not $original}
    - conv: {out: 128, kernel: 1, norm: $norm, act: relu}
    - flatten
    - linear: {out: 1024, act: relu}
    - dropout: 0.7
    - linear: $classes

layers:
  - stem: {name: stem}
  - stage1: {name: stage1}
  - stage2: {name: stage2}
  - stage3: {name: stage3}
  - stage4: {name: stage4}
  - global_avg_pool: {name: pool}
  - classifier: {name: head}
  - auxiliary: {from: stage3.inception1, if: $aux, name: aux1}
  - auxiliary: {from: stage3.inception4, if: $aux, name: aux2}
outputs: [head, aux1, aux2]
