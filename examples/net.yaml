# A small ResNet. Try: cnncalc shapes examples/net.yaml --set width=96 --input 320
name: small-resnet
input: 3x224x224  # channels first, no batch
args: {width: 64, classes: 1000}

blocks:
  basic:  # called like any layer; it hides the built-in block of that name, in this file only
    args: {out: required, stride: 1}
    layers:
      - residual:
          body:
            - conv: {out: $out, kernel: 3, stride: $stride, padding: 1, norm: batch, act: relu}
            - conv: {out: $out, kernel: 3, padding: 1, norm: batch}
          shortcut:  # the identity, unless the shape changes
            - conv: {out: $out, kernel: 1, stride: $stride, norm: batch, if: $stride > 1 or $channels != $out}
      - relu

layers:  # each reads the one above, so input channels are never stated
  - conv: {out: $width, kernel: 7, stride: 2, padding: 3, norm: batch, act: relu, name: stem}
  - max_pool: {kernel: 3, stride: 2, padding: 1}
  - basic: {out: $width, repeat: 2, name: stage1}
  - basic: {out: $width * 2, repeat: 2, first: {stride: 2}, name: stage2}
  - global_avg_pool
  - linear: $classes
