# The ratio and λ of er-pass+ewc, on generated regions. Put your own domains in their place.
#
#   keepseg search examples/search-ewc.yaml --out runs/ewc
#   keepseg run runs/ewc/best.yaml --out runs/ewc
classes: [background, building]
domains:
  - {name: suburb, format: synthetic}
  - {name: desert, format: synthetic}
  - {name: harbour, format: synthetic}
patch: {size: 64}
model: {encoder: resnet18, options: {encoder_depth: 3, decoder_channels: [48, 24, 16]}}
train: {epochs: 6, patience: null, lr: 0.002, schedule: poly}
method: er-pass+ewc

search:
  space:
    method.memory.ratio: {uniform: [0.05, 0.9]}
    method.regularizer.lambda: {loguniform: [1, 100000]}
  trials: 20
  # Score against patches kept: the result is a Pareto front.
  objective: [final, memory]
