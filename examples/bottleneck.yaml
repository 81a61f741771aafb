# The same shape and receptive field for 69,632 MACs a position in place of 589,824.
# Try: cnncalc compare examples/bottleneck.yaml:plain examples/bottleneck.yaml:bottleneck
input: 256x56x56
args: {squeeze: true, width: $channels // 4}

variants:
  plain: {squeeze: false}
  bottleneck: {squeeze: true}

layers:
  - conv: {out: $width, kernel: 1, bias: false, act: relu, if: $squeeze, name: reduce}
  - conv: {out: $channels, kernel: 3, padding: 1, bias: false, act: relu, name: filter}  # the costly one
  - conv: {out: $input.channels, kernel: 1, bias: false, act: relu, if: $squeeze, name: expand}
