name: vit_b_16
description: Vision transformer on 16x16 patches
paper: "An Image is Worth 16x16 Words: Transformers for Image Recognition at Scale"
year: 2020
input: 3x224x224
args: {classes: 1000, patch: 16, width: 768, depth: 12, heads: $width // 64}

blocks:
  stem: [patch_embedding: {out: $width, patch: $patch, name: patches}, class_token, position_embedding]
  pool: [layer_norm: {eps: 1e-6}, slice: {stop: 1, axis: tokens}, flatten]  # keeps the class token

layers:
  - stem: {name: stem}
  - transformer_encoder: {heads: $heads, repeat: $depth, name: stage1}
  - pool: {name: pool}
  - linear: {out: $classes, name: head}
