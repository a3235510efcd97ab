# Change detection on generated pairs of dates, sized for two CPU cores. docs/results.md has its
# results. For your own pairs, give each domain a `path` with A/, B/ and label/.
name: changes
classes: [same, changed]

domains:
  - {name: suburb, format: changes, scenes: 18}
  - {name: desert, format: changes, scenes: 18}
  - {name: farmland, format: changes, scenes: 18}
  - {name: harbour, format: changes, scenes: 18}

patch: {size: 64}
model: {encoder: resnet18, options: {encoder_depth: 3, decoder_channels: [48, 24, 16]}}
train: {epochs: 6, patience: null, lr: 0.002, schedule: poly, augment: [flips, turns, color]}

grid:
  method: [finetune, er-pass]
  seed: [0, 1, 2]
