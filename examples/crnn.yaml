# A CRNN that reads a line of text: convs squeeze the height to 1, and an LSTM reads the columns as steps.
input: 1x32x128
args: {hidden: 128, characters: 37}

layers:
  - conv: {out: 32, kernel: 3, padding: 1, norm: batch, act: relu}
  - max_pool: 2
  - conv: {out: 64, kernel: 3, padding: 1, norm: batch, act: relu}
  - max_pool: 2
  - conv: {out: 128, kernel: 8x1, norm: batch, act: relu}
  - tokens  # 32 columns; a 1D map, as from audio, needs no such step
  - lstm: {out: $hidden, layers: 2, bidirectional: true}  # or gru; sequence: false gives one vector for the line
  - linear: $characters  # on each step
