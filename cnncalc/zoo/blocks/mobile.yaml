blocks:
  depthwise_separable:
    description: A depthwise conv, then a 1x1 conv
    args: {out: required, stride: 1, kernel: 3, dilation: 1, norm: batch, act: relu}
    layers:
      - depthwise_conv: {kernel: $kernel, stride: $stride, padding: $kernel // 2 * $dilation, dilation: $dilation,
                         norm: $norm, act: $act, name: depthwise}
      - conv: {out: $out, kernel: 1, norm: $norm, act: $act, name: pointwise}

  inverted_residual:
    description: Expand, filter depthwise, project back
    args: {out: required, stride: 1, expansion: 6, width: round($channels * $expansion), kernel: 3, dilation: 1,
           norm: batch, act: relu6, se: false, se_width: divisible($width // 4), se_act: relu, se_gate: hardsigmoid,
           drop_path: 0, shortcut: $stride == 1 and $channels == $out}
    layers:
      - conv: {out: $width, kernel: 1, norm: $norm, act: $act, if: $width != $channels, name: expand}
      - depthwise_conv: {kernel: $kernel, stride: $stride, padding: $kernel // 2 * $dilation, dilation: $dilation,
                         norm: $norm, act: $act, name: depthwise}
      - se: {width: $se_width, act: $se_act, gate: $se_gate, if: $se, name: se}
      - conv: {out: $out, kernel: 1, norm: $norm, name: project}
      - drop_path: {p: $drop_path, if: $shortcut and $drop_path > 0, name: drop_path}
      - add: {from: [prev, input], if: $shortcut, name: add}

  mbconv:
    description: EfficientNet's inverted residual, with SE and SiLU
    args: {out: required, stride: 1, expansion: 6, kernel: 3, dilation: 1, norm: batch, drop_path: 0}
    layers:
      - inverted_residual: {out: $out, stride: $stride, expansion: $expansion, kernel: $kernel, dilation: $dilation,
                            norm: $norm, act: silu, drop_path: $drop_path, name: block,
                            se: true, se_width: max(1, $channels // 4), se_act: silu, se_gate: sigmoid}
