# cnncalc convolve examples/convolve/backward.yaml
# A strided convolution, and the gradients that a loss sends back through it.
image:
  - [1, 2, 0, 3, 1]
  - [4, 1, 2, 0, 2]
  - [0, 3, 1, 2, 4]
  - [2, 0, 4, 1, 0]
  - [1, 2, 3, 0, 2]
kernel:
  - [1, 2, 0]
  - [0, -1, 3]
  - [-2, 0, 1]
stride: 2
padding: valid
gradient:
  - [0.1, 0.2]
  - [-0.3, 0.5]
