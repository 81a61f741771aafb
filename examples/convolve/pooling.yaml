# cnncalc convolve examples/convolve/pooling.yaml --all
# With no kernel, the image itself is pooled.
image:
  - [3, 8, 1, 4]
  - [6, 2, 9, 5]
  - [7, 0, 2, 2]
  - [1, 4, 6, 3]
pool: max
