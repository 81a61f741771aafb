# `width` is the number of channels inside a block. `attention` names a block, such as se or cbam, that gates the body.
# The shortcut is the identity, or a 1x1 projection where the shape changes.
blocks:
  basic:
    description: Two 3x3 convs around a shortcut
    args: {out: required, stride: 1, width: $out, groups: 1, dilation: 1, attention: none, norm: batch, act: relu}
    layers:
      - conv: {out: $width, kernel: 3, stride: $stride, padding: $dilation, dilation: $dilation, norm: $norm, act: $act}
      - conv: {out: $out, kernel: 3, padding: $dilation, dilation: $dilation, groups: $groups, norm: $norm}
      - use: {block: $attention, if: $attention != none, name: attention}
      - conv: {out: $out, kernel: 1, stride: $stride, norm: $norm, from: input, name: shortcut,
               if: $stride != 1 or $channels != $out}
      - add: {from: [attention, shortcut], name: add}
      - use: {block: $act, if: $act != none, name: act}

  bottleneck:
    description: 1x1, 3x3 and 1x1 convs around a shortcut
    args: {out: required, stride: 1, width: $out // 4, groups: 1, dilation: 1, attention: none, norm: batch, act: relu}
    layers:
      - conv: {out: $width, kernel: 1, norm: $norm, act: $act}
      # The 3x3 has the stride, as in torchvision ("v1.5"). The paper gives it to the 1x1 above.
      - conv: {out: $width, kernel: 3, stride: $stride, padding: $dilation, dilation: $dilation, groups: $groups,
               norm: $norm, act: $act}
      - conv: {out: $out, kernel: 1, norm: $norm}
      - use: {block: $attention, if: $attention != none, name: attention}
      - conv: {out: $out, kernel: 1, stride: $stride, norm: $norm, from: input, name: shortcut,
               if: $stride != 1 or $channels != $out}
      - add: {from: [attention, shortcut], name: add}
      - use: {block: $act, if: $act != none, name: act}
