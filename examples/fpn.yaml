# A feature pyramid on a zoo backbone. Try: cnncalc shapes examples/fpn.yaml --set backbone=mobilenet_v2
input: 3x640x640
args: {backbone: resnet50, width: 256}

blocks:
  top_down:
    inputs: [coarse, fine]
    layers:
      - conv: {from: fine, out: $width, kernel: 1, name: lateral}
      - upsample: {from: coarse, like: lateral}  # `like` also fits odd sizes, where `scale: 2` would clash
      - add: [prev, lateral]

layers:
  - use: {block: $backbone, until: stage4, name: backbone}  # `until` leaves out the pooling and the head
  - conv: {out: $width, kernel: 1, name: m5}
  - top_down: {from: [m5, backbone.stage3], name: m4}
  - top_down: {from: [m4, backbone.stage2], name: m3}
  - conv: {from: m3, out: $width, kernel: 3, padding: 1, name: p3}
  - conv: {from: m4, out: $width, kernel: 3, padding: 1, name: p4}
  - conv: {from: m5, out: $width, kernel: 3, padding: 1, name: p5}
outputs: [p3, p4, p5]
