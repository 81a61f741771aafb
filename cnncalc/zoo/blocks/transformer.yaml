blocks:
  patch_embedding:
    description: Cuts a map into patches, one token each
    args: {out: 768, patch: 16}
    layers:
      - conv: {out: $out, kernel: $patch, stride: $patch, name: conv}
      - tokens: {name: tokens}

  transformer_encoder:
    description: Self-attention and an MLP, each after a layer norm
    args: {heads: max(1, $channels // 64), expansion: 4, width: $channels * $expansion, act: gelu, eps: 1e-6}
    layers:
      - layer_norm: {eps: $eps, name: norm1}
      - attention: {heads: $heads, name: attention}
      - add: {from: [prev, input]}
      - layer_norm: {eps: $eps, name: norm2}
      - linear: {out: $width, act: $act, name: expand}
      - linear: {out: $input.channels, name: project}
      - add: {from: [prev, add1]}
