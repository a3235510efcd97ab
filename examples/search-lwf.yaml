# The ratio and λ of er-pass+lwf, on generated regions. Put your own domains in their place.
#
#   keepseg search examples/search-lwf.yaml --out runs/lwf
#   keepseg run runs/lwf/best.yaml --out runs/lwf
classes: [background, building]
domains:
  - {name: suburb, format: synthetic}
  - {name: desert, format: synthetic}
  - {name: harbour, format: synthetic}
patch: {size: 64}
model: {encoder: resnet18, options: {encoder_depth: 3, decoder_channels: [48, 24, 16]}}
train: {epochs: 6, patience: null, lr: 0.002, schedule: poly}
method: er-pass+lwf

search:
  space:
    method.memory.ratio: {uniform: [0.05, 0.9]}
    method.regularizer.lambda: {loguniform: [0.01, 10]}
  trials: 20
