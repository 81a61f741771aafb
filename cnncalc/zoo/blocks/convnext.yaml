blocks:
  convnext:
    description: A 7x7 depthwise conv and an MLP around a shortcut
    args: {kernel: 7, expansion: 4, layer_scale: 1e-6, drop_path: 0}
    layers:
      - depthwise_conv: {kernel: $kernel, padding: $kernel // 2, name: depthwise}
      - permute: {order: [1, 2, 0], name: channels_last}
      - layer_norm: {eps: 1e-6, name: norm}
      - linear: {out: $channels * $expansion, act: gelu, name: expand}
      - linear: {out: $input.channels, name: project}
      - permute: {order: [2, 0, 1], name: channels_first}
      - scale: {init: $layer_scale, if: $layer_scale, name: scale}
      - drop_path: {p: $drop_path, if: $drop_path > 0, name: drop_path}
      - add: {from: [prev, input], name: add}
