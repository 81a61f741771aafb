# Pre-activation blocks leave the identity path bare. A projection, where the shape changes, reads the activated input.
blocks:
  preact_basic:
    description: Two 3x3 convs, each after its norm and ReLU
    args: {out: required, stride: 1, dilation: 1, dropout: 0, project: $stride != 1 or $channels != $out}
    layers:
      - batch_norm: {name: norm}
      - relu: {name: act}
      - conv: {out: $out, kernel: 3, stride: $stride, padding: $dilation, dilation: $dilation, norm: batch, act: relu}
      - dropout: {p: $dropout, if: $dropout > 0, name: dropout}
      - conv: {out: $out, kernel: 3, padding: $dilation, dilation: $dilation, bias: false}
      - conv: {out: $out, kernel: 1, stride: $stride, bias: false, from: act, if: $project, name: shortcut}
      - add: {from: [conv2, shortcut], if: $project, name: add_projection}
      - add: {from: [add_projection, input], if: not $project, name: add}

  preact_bottleneck:
    description: A bottleneck with norm and ReLU before each conv
    args: {out: required, stride: 1, width: $out // 4, groups: 1, dilation: 1,
           project: $stride != 1 or $channels != $out}
    layers:
      - batch_norm: {name: norm}
      - relu: {name: act}
      - conv: {out: $width, kernel: 1, norm: batch, act: relu}
      - conv: {out: $width, kernel: 3, stride: $stride, padding: $dilation, dilation: $dilation, groups: $groups,
               norm: batch, act: relu}
      - conv: {out: $out, kernel: 1, bias: false}
      - conv: {out: $out, kernel: 1, stride: $stride, bias: false, from: act, if: $project, name: shortcut}
      - add: {from: [conv3, shortcut], if: $project, name: add_projection}
      - add: {from: [add_projection, input], if: not $project, name: add}
