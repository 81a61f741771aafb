# Keyword spotting on one second of raw 16 kHz audio. Receptive fields are in samples.
input: 1x16000  # one spatial axis makes every layer 1D
args: {width: 64, depth: 5, classes: 35}

blocks:
  dilated:
    args: {dilation: required}
    layers:
      - residual:  # causal padding is all in front, so no unit sees the future
          - conv: {out: $channels, kernel: 3, dilation: $dilation, padding: causal, norm: batch, act: relu}

layers:
  - conv: {out: $width, kernel: 400, stride: 160, norm: batch, act: relu, name: frames}  # 25 ms, every 10 ms
  - dilated: {dilation: 2 ** $i, repeat: $depth, name: context}  # each copy about doubles the field
  - global_avg_pool
  - linear: $classes
