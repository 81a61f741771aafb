name: inception_v3
description: Inception with factorised convs
paper: Rethinking the Inception Architecture for Computer Vision
year: 2015
input: 3x299x299
args: {classes: 1000, dropout: 0.5}

blocks:
  unit:
    args: {out: required, kernel: 1, stride: 1, padding: same if $stride == 1 else valid}
    layers:
      - conv: {out: $out, kernel: $kernel, stride: $stride, padding: $padding, bias: false, name: conv}
      - batch_norm: {eps: 1e-3, name: norm}
      - relu: {name: act}
  mixed35:  # these are named for the size of the map that they read
    args: {project: 64}
    layers:
      - concat:
          branches:
            - [unit: 64]
            - [unit: 48, unit: {out: 64, kernel: 5}]
            - [unit: 64, unit: {out: 96, kernel: 3}, unit: {out: 96, kernel: 3}]
            - [avg_pool: {kernel: 3, stride: 1, padding: 1}, unit: $project]
  reduce35:
    - concat:
        branches:
          - [unit: {out: 384, kernel: 3, stride: 2}]
          - [unit: 64, unit: {out: 96, kernel: 3}, unit: {out: 96, kernel: 3, stride: 2}]
          - [max_pool: {kernel: 3, stride: 2}]
  mixed17:
    args: {width: required}
    layers:
      - concat:
          branches:
            - [unit: 192]
            - [unit: $width, unit: {out: $width, kernel: 1x7}, unit: {out: 192, kernel: 7x1}]
            - [unit: $width, unit: {out: $width, kernel: 7x1}, unit: {out: $width, kernel: 1x7},
               unit: {out: $width, kernel: 7x1}, unit: {out: 192, kernel: 1x7}]
            - [avg_pool: {kernel: 3, stride: 1, padding: 1}, unit: 192]
  reduce17:
    - concat:
        branches:
          - [unit: 192, unit: {out: 320, kernel: 3, stride: 2}]
          - [unit: 192, unit: {out: 192, kernel: 1x7}, unit: {out: 192, kernel: 7x1},
             unit: {out: 192, kernel: 3, stride: 2}]
          - [max_pool: {kernel: 3, stride: 2}]
  fork:
    - concat: {branches: [[unit: {out: 384, kernel: 1x3}], [unit: {out: 384, kernel: 3x1}]]}
  mixed8:
    - concat:
        branches:
          - [unit: 320]
          - [unit: 384, fork]
          - [unit: 448, unit: {out: 384, kernel: 3}, fork]
          - [avg_pool: {kernel: 3, stride: 1, padding: 1}, unit: 192]

  stem:
    - unit: {out: 32, kernel: 3, stride: 2}
    - unit: {out: 32, kernel: 3, padding: valid}
    - unit: {out: 64, kernel: 3}
    - max_pool: {kernel: 3, stride: 2, name: pool}
  stage1: [unit: 80, unit: {out: 192, kernel: 3, padding: valid}]
  stage2: [max_pool: {kernel: 3, stride: 2, name: pool}, mixed35: {repeat: 3, first: {project: 32}, name: mixed}]
  stage3:
    - reduce35: {name: reduce}
    - mixed17: {width: 192 if $i == 3 else 160, repeat: 4, first: {width: 128}, name: mixed}
  stage4: [reduce17: {name: reduce}, mixed8: {repeat: 2, name: mixed}]
  classifier: [dropout: $dropout, linear: $classes]

layers:
  - stem: {name: stem}
  - stage1: {name: stage1}
  - stage2: {name: stage2}
  - stage3: {name: stage3}
  - stage4: {name: stage4}
  - global_avg_pool: {name: pool}
  - classifier: {name: head}
