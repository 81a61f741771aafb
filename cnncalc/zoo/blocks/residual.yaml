blocks:
  shortcut:
    description: The identity, or a 1x1 projection where the shape changes
    args: {out: required, stride: 1}
    layers:
      - conv: {out: $out, kernel: 1, stride: $stride, norm: batch, if: $stride > 1 or $channels != $out}

  bottleneck:
    description: 1x1, 3x3 and 1x1 convs around a shortcut; the 3x3 has the stride, as in torchvision
    args: {out: required, stride: 1, width: $out // 4, groups: 1, dilation: 1}
    layers:
      - residual:
          body:
            - conv: {out: $width, kernel: 1, norm: batch, act: relu}
            - conv: {out: $width, kernel: 3, stride: $stride, padding: $dilation, dilation: $dilation, groups: $groups, norm: batch, act: relu}
            - conv: {out: $out, kernel: 1, norm: batch}
          shortcut:
            - conv: {out: $out, kernel: 1, stride: $stride, norm: batch, if: $stride > 1 or $channels != $out, name: shortcut}
          name: add
      - relu
