blocks:
  inception:
    description: 1x1, 3x3, 5x5 and pooling branches, side by side
    # The pooling branch gets what the other three leave of `out`. The defaults have the proportions of GoogLeNet's 3a.
    args: {out: required, out1: $out // 4, reduce3: $out * 3 // 8, out3: $out // 2, reduce5: max(1, $out // 16),
           out5: $out // 8, kernel: 5, norm: none}
    layers:
      - concat:
          name: concat
          branches:
            - - conv: {out: $out1, kernel: 1, norm: $norm, act: relu, name: conv1}
            - - conv: {out: $reduce3, kernel: 1, norm: $norm, act: relu, name: reduce3}
              - conv: {out: $out3, kernel: 3, padding: 1, norm: $norm, act: relu, name: conv3}
            - - conv: {out: $reduce5, kernel: 1, norm: $norm, act: relu, name: reduce5}
              - conv: {out: $out5, kernel: $kernel, padding: $kernel // 2, norm: $norm, act: relu, name: conv5}
            - - max_pool: {kernel: 3, stride: 1, padding: 1, name: pool}
              - conv: {out: $out - $out1 - $out3 - $out5, kernel: 1, norm: $norm, act: relu, name: project}
