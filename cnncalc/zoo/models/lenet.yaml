# As it is usually built today: C3 reads all six maps, pooling has no weights, and the output layer is linear.
name: lenet5
description: The classic reader of handwritten digits
paper: Gradient-Based Learning Applied to Document Recognition
year: 1998
input: 1x32x32
args: {classes: 10}

blocks:
  classifier:
    - linear: {out: 84, act: tanh}  # F6
    - linear: $classes

layers:
  - conv: {out: 6, kernel: 5, act: tanh, name: stem}  # C1
  - avg_pool: {kernel: 2, name: stage1}  # S2
  - conv: {out: 16, kernel: 5, act: tanh, name: stage2}  # C3
  - avg_pool: {kernel: 2, name: stage3}  # S4
  - conv: {out: 120, kernel: 5, act: tanh, name: stage4}  # C5
  - flatten: {name: pool}
  - classifier: {name: head}
