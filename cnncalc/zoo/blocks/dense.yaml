blocks:
  dense_layer:
    description: Appends new channels to those it was given
    args: {growth: 32, width: 4 * $growth}
    layers:
      - batch_norm: {name: norm}
      - relu: {name: act}
      - conv: {out: $width, kernel: 1, norm: batch, act: relu}
      - conv: {out: $growth, kernel: 3, padding: 1, bias: false}
      - concat: {from: [input, prev], name: concat}

  dense_block:
    description: Dense layers, each reading all before it
    args: {layers: 6, growth: 32, width: 4 * $growth}
    layers:
      - dense_layer: {growth: $growth, width: $width, repeat: $layers, name: layers}

  transition:
    description: Halves the channels and the size of a dense block
    args: {out: $channels // 2}
    layers:
      - batch_norm: {name: norm}
      - relu: {name: act}
      - conv: {out: $out, kernel: 1, bias: false, name: conv}
      - avg_pool: {kernel: 2, name: pool}
