# Gates: each keeps the shape of its input. `width` is the number of hidden units.
blocks:
  se: &se
    description: Squeeze and excitation, a gate on each channel
    args: {reduction: 16, width: max(1, $channels // $reduction), act: relu, gate: sigmoid}
    layers:
      - global_avg_pool: {keepdims: true, name: pool}
      - conv: {out: $width, kernel: 1, act: $act, name: reduce}
      - conv: {out: $input.channels, kernel: 1, act: $gate, name: expand}
      - multiply: {from: [input, prev], name: gate}

  squeeze_excitation: *se

  channel_attention:
    description: A gate on each channel, from its mean and maximum
    args: {reduction: 16, width: max(1, $channels // $reduction), bias: true}
    layers:
      - global_avg_pool: {name: avg}
      - linear: {out: $width, bias: $bias, act: relu, name: avg_reduce}
      - linear: {out: $input.channels, bias: $bias, name: avg_expand}
      - global_max_pool: {from: input, name: max}
      - linear: {share: avg_reduce, name: max_reduce}
      - linear: {share: avg_expand, name: max_expand}
      - add: {from: [avg_expand, max_expand], name: add}
      - sigmoid: {name: act}
      - multiply: {from: [input, prev], name: gate}

  spatial_attention:
    description: A gate on each position, from its mean and maximum
    args: {kernel: 7}
    layers:
      - concat: {branches: [[mean: channels], [max: channels]], name: concat}
      - conv: {out: 1, kernel: $kernel, padding: same, bias: false, act: sigmoid, name: conv}
      - multiply: {from: [input, prev], name: gate}

  cbam:
    description: Channel attention, then spatial attention
    args: {reduction: 16, kernel: 7, bias: true}
    layers:
      - channel_attention: {reduction: $reduction, bias: $bias, name: channel}
      - spatial_attention: {kernel: $kernel, name: spatial}
