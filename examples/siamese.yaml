# Are two images of the same thing? One tower reads both: its parameters count once, and its MACs twice.
inputs: {left: 1x64x64, right: 1x64x64}

blocks:
  tower:
    - conv: {out: 32 * 2 ** $i, kernel: 3, stride: 2, padding: 1, act: relu, repeat: 3}
    - global_avg_pool
    - linear: 64

layers:
  - tower: {from: left, name: embed_left}
  - tower: {from: right, share: embed_left, name: embed_right}
  - subtract: [embed_left, embed_right]
  - abs
  - linear: {out: 1, act: sigmoid, name: same}
